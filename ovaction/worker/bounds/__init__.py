"""How far rounding alone moves an output."""
