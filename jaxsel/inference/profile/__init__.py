"""The profile likelihood of a contrast. `limits` holds the algorithm."""
