"""What is estimated, as functions of a model's coefficients."""
