"""Read-only readers of what earlier releases stored."""
