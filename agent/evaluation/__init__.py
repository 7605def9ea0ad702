"""Score a Q-network by playing the game."""
