"""Learn a reward from demonstrations and train agents on it. `python -m agent` lists the commands."""
