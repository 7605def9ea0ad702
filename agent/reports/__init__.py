"""One page that compares runs."""
