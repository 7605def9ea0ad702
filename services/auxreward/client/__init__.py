"""The clients. Each call is written once, in `calls`, and the sync and async clients only carry it out."""
