"""The families of an outcome, and regression with them."""
