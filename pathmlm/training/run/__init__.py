"""A training run: checking it, planning it and running it."""
