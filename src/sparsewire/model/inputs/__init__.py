"""What a model takes, whether data suits it, and that data as the argument of its methods."""
