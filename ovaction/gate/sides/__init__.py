"""The other side of a comparison: reading a commit, and telling which models are the same there."""
