"""The two sides of a comparison, and which models are the same on both."""
