"""Likelihoods that users write: as a function, for one row, or in numpyro."""
