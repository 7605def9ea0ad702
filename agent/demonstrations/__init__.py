"""Demonstrations: how they are made, brought in, stored and read."""
