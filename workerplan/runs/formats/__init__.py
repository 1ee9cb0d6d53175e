"""One importer for each outside format.

Each module here defines `FORMAT`: how to recognise a file by its content, and how to read it into the tables of
a run. To add one, write that module and list it in `recognising.FORMATS`. A line-based log needs only a pattern
(see `logs`), and a known table of jobs only a row in `table_layouts`.
"""
