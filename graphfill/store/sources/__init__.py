"""Where graphs come from. Each module builds a `Contents`."""
