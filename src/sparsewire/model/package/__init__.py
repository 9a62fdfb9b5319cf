"""A model as files: its archive, its versions and the user's code."""
