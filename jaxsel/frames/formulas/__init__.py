"""From a formula's text to its design matrix."""
