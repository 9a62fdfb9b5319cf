"""Numbers in text: libsvm and plain CSV."""
