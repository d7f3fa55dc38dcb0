"""Two models on the same inputs: one as it was and as it is, or one and the source that it was made from."""
