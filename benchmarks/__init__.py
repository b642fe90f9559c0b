"""Time jaxsel beside its peers, and check that the answers agree: `python -m benchmarks`."""
