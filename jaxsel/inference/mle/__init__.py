"""The search for the maximum-likelihood estimate and any secondary modes."""
