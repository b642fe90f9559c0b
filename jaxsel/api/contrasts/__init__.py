"""One contrast of a fit, and each analysis of it."""
