"""Networks, losses, replay and the learner."""

import os

# Read when torch loads. By default its idle threads spin for milliseconds, which makes two runs that share cores
# ten times slower than either alone.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
