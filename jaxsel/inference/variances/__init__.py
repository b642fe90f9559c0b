"""The variance of a contrast: from the information, a sandwich, or a survey's design."""
