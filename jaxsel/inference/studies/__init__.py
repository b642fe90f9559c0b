"""Whole analyses of simulated trials, for their coverage or their power."""
