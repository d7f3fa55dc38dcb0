"""Finds the layers that quantization damaged, by putting them back in float."""
