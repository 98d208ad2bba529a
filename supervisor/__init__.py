"""Run agents under a budget."""
