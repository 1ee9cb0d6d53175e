"""The user's own worker, unmodified: started by its own command, and observed from outside."""
