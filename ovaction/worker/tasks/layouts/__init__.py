"""How each kind of export's tensors become one type of answer."""
