"""An agent's processes, their pipes and their logs."""
