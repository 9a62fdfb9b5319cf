"""The forms in which a model can be saved. `registry` lists them."""
