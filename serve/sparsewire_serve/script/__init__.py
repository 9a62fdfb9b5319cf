"""A user's inference script, run as the stock container and sagemaker-inference would run it."""
