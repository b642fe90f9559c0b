"""Limits and tolerances that callers of the solver share.

Points are scaled so that a unit step is a moderate change. Tolerances are on the Newton decrement,
the gain in log-likelihood that a full step predicts, so none depends on the data's units.
"""

# This leaves a point about 1e-7 standard errors from the maximum.
TIGHT_TOLERANCE = 1e-14
# Enough to tell a mode at infinity from a finite one.
REFIT_TOLERANCE = 1e-11
# A maximum at infinity is approached by about one unit a step, so it needs many.
MAX_STEPS = 300
# A coordinate that reaches this counts as infinite. Its square leaves float64 two digits.
DEFAULT_BOUND = 1e7
