"""An opened and proven model, from a request to its reply."""
