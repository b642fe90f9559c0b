"""Fits, diagnostics and intervals for any model. Nothing here knows a model's kind, or a frame."""
