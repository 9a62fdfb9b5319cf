"""How the input reaches the workers: they read it, or it is posted to them."""
