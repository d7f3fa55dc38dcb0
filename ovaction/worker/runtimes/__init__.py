"""Loads a model on OpenVINO, a reference or another backend."""
