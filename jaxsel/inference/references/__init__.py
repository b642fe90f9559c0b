"""The distributions that give critical values and p-values, and their degrees of freedom."""
