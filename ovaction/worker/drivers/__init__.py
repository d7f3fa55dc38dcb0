"""How a case is put through a model: in one call, or in a decoder's loop."""
