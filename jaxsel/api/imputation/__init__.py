"""Reference-based imputation as users call it."""
