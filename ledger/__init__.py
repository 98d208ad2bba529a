"""What was spent and what may be spent. Internal: the public Python interface is `supervisor`."""
