"""Fitted models: their parameters, their summaries, and the contrasts that they make."""
