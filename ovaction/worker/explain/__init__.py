"""Finds the node at fault, and cuts out a small model that shows it."""
