"""A user's file as cells of text, whatever saved it. Nothing here knows what a job is.

`Source` finds out whether a file is CSV, JSON or Parquet, and gives the columns asked for as a `Table`.
`values` then reads a column as numbers or times:

    table = Source(Path("jobs.csv")).table(["Started At"])
    started_at = values.times_s(table, "Started At")
"""
