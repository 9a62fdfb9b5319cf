"""The values that every layer passes around: rows, predictions, options and limits."""
