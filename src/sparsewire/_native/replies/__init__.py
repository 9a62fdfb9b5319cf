"""The cells of replies."""
