"""The ways in which a model is run once it is deployed. In each, it must give the answers that it gives alone."""
