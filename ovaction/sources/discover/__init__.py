"""Finds the models in a folder, and the files that belong to each."""
