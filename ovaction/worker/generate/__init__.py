"""Test data for a model that ships none: inputs, the reference runtime's outputs, and measured bounds."""
