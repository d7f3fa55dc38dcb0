"""How far apart two values are, and whether a difference is beyond chance."""
