"""The inputs that a model answers: shipped, generated and samples."""
