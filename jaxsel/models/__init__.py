"""Likelihoods with their parameters, starts and simulators. They know nothing of fitting."""
