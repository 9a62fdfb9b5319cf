"""libsvm text: `lines` parses and writes it, and `reader` reads files of it."""
