# Sourced by the scripts that build: setup.py keeps each compiled module here, under a digest of
# its sources and flags. An empty NATIVE_CACHE turns that off.
export NATIVE_CACHE=${NATIVE_CACHE-${XDG_CACHE_HOME:-$HOME/.cache}/sparsewire/native}
