"""The two promises: programs keep working, and what a release stored still opens."""
