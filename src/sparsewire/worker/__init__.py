"""What a worker does: from a task to its result."""
