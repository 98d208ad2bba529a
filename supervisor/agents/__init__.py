"""Registered agents: what is kept of them, and keeping them running."""
