"""Which change would make the goal possible, or the deployment cheaper?

`proposals` lists changes that might help, and `advisor` plans with each and keeps those that work.
"""
