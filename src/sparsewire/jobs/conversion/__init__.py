"""The stages of `convert` that a job with a model does not share."""
