"""The what-if board without its widgets: its controls, what is on screen, and what is pinned."""
