"""Planning a study from its covariates, a model and stated parameters."""
