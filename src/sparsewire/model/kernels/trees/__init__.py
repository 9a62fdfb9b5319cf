"""Tree models of every library: a loader for each, one form, and one native predictor."""
