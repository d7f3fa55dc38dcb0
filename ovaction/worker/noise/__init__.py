"""How far rounding alone moves a model's outputs."""
