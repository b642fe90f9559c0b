"""Wald, profile-likelihood and bootstrap intervals for contrasts, with outcomes missing or not."""

import jax

jax.config.update("jax_enable_x64", True)
