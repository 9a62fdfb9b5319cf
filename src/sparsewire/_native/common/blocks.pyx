"""Copies scattered pieces of blocks into one array, with no Python object per piece."""

from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void *address) noexcept nogil

cdef enum:
    SLOTS = 65536  # with blocks of 64 KiB, all of a 4 GiB store
    AHEAD = 8  # pieces; enough to hide the wait for main memory

cdef struct Slot:
    const uint8_t *data  # NULL if the slot is empty
    int64_t size
    int64_t number


cdef class BlockCache:
    """Remembers where numbered blocks lie in memory. For one thread at a time."""

    cdef Slot *slots
    cdef dict owners  # slot -> the buffer that keeps its pointer valid

    def __cinit__(self):
        self.owners = {}
        self.slots = <Slot *>calloc(SLOTS, sizeof(Slot))
        if self.slots == NULL:
            raise MemoryError()

    def __dealloc__(self):
        free(self.slots)

    def clear(self):
        """Forget every block, before the memory that holds them is unmapped."""
        memset(self.slots, 0, SLOTS * sizeof(Slot))
        self.owners.clear()

    def gather(
        self,
        fetch,
        const int64_t[::1] blocks,
        const int64_t[::1] starts,
        const int64_t[::1] sizes,
        uint8_t[::1] out,
    ):
        """Join the pieces in `out`. `fetch(number)` gives a block that is not known yet.

        Returns the position of the first piece that is not inside its block, or -1.
        """
        cdef Py_ssize_t i, count = blocks.shape[0]
        cdef int64_t filled = 0, start, size
        cdef Slot *slot
        if starts.shape[0] != count or sizes.shape[0] != count:
            raise ValueError("give one start and one size per piece")
        for i in range(count):
            if i + AHEAD < count:
                slot = &self.slots[blocks[i + AHEAD] & (SLOTS - 1)]
                if 0 <= starts[i + AHEAD] < slot.size:
                    prefetch(slot.data + starts[i + AHEAD])
            slot = &self.slots[blocks[i] & (SLOTS - 1)]
            if slot.data == NULL or slot.number != blocks[i]:
                self.remember(blocks[i], fetch(blocks[i]))
            start, size = starts[i], sizes[i]
            if start < 0 or size < 0 or size > slot.size - start or size > out.shape[0] - filled:
                return i
            if size:
                memcpy(&out[filled], slot.data + start, size)
            filled += size
        return -1

    cdef remember(self, int64_t number, block):
        cdef const uint8_t[::1] view = block
        self.owners[number & (SLOTS - 1)] = memoryview(block)
        self.slots[number & (SLOTS - 1)] = Slot(&view[0], view.shape[0], number)
