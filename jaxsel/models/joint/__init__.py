"""Models that tie an outcome to a probit by a copula."""
