"""Serve reward models and Q-networks for Atari, and call them."""
