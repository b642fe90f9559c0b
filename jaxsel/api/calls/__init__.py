"""The calls that read a frame and build a model."""
