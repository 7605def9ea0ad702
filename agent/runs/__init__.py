"""What the commands run, and the folders that they write."""
