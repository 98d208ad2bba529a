"""From what a user types and saves to a checked plan for a run."""
