"""From rows to Predictions: calling the model, and finding the rows that it rejects."""
