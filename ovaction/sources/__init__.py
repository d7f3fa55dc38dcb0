"""Where models, and the other side of a comparison, come from."""
