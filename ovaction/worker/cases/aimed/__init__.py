"""Inputs that are aimed at what differs between two versions of a model."""
