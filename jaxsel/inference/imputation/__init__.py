"""Reference-based imputation after a repeated-measures fit, and the analysis of its result."""
