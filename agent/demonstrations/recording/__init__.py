"""Record a person's play in a window."""
