"""Solvers, quadrature, derivatives and special functions. Nothing here knows statistics."""
