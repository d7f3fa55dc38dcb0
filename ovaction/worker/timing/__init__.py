"""Times and weighs a model, in turns with its other side."""
