"""One agent process from start to exit: for a task, for an editor, or for any program."""
