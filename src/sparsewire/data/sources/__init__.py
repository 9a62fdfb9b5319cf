"""One reader per kind of file, behind `sparsewire.data.read`.

A reader is a module with three functions:

- `has_names(source)` says whether the input names its columns.
- `settle(source)` looks at the input once, and adds to the Source what must hold for all files.
- `iter_pieces(source, file)` reads one file and cuts it, at the same places every time, into
  pieces that parse themselves when called.
"""
