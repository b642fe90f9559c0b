"""log E[g(a + b Y)] for a smooth distribution function g, by rules that need no search.

The only sharp feature of g is its turn, whose place is known. It is as sharp as the logistic
function's pole, at a + b y = iπ, is near the real line. Each rule checks every row, and gives NaN
for one that it cannot vouch for, which the caller hands to the next rule.
"""
