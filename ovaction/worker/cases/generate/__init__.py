"""Valid inputs for a model that ships none."""
