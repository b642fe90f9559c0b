"""Inference from simulated or resampled data sets."""
