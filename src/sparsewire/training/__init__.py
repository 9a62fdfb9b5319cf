"""Batches for trainers. `sparsewire.ragged`, `.torch` and `.tensorflow` are its public names."""
