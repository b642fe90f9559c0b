"""Normal random effects of one grouping factor, added to any row-wise model."""
