"""JSON and JSON Lines, whose rows are numbers, strings, or objects keyed by column."""
