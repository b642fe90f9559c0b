"""Derivatives, batching, quadrature and special functions. Nothing here knows statistics."""
