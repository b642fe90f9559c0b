"""What users hold: the model-building calls, fits, contrasts, intervals, tables and plots."""
