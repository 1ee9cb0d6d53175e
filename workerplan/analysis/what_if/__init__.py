"""What would break a plan, and what would fix it? Sweeps, sensitivity, drills and remedies."""
