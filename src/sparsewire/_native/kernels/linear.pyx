"""The product of sparse rows and a linear model's weights, bit for bit as SciPy gives it."""

from libc.stdint cimport int32_t

from sparsewire._native.common.memory cimport View

import numpy as np


cdef extern from "linear.h" nogil:
    const size_t SW_ROW_ALIGNMENT

    ctypedef struct sw_product:
        const void* data
        const int32_t* indices
        const int32_t* indptr
        size_t rows
        size_t entries
        const void* weights
        size_t features
        size_t stride
        void* scores
        size_t outputs

    ctypedef int (*sw_kernel)(const sw_product*) noexcept
    const sw_kernel* sw_single
    const sw_kernel* sw_portable
    const sw_kernel* sw_several()


FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
CACHE_LINE = 64
TURNED_AT_ONCE = 1 << 17  # weights, which stay in the cache while they are transposed


cdef class Weights:
    """Blocks of outputs x features, stacked, with each feature's weights side by side."""

    cdef View table
    cdef const sw_kernel* kernels
    cdef size_t features, stride, outputs
    cdef object dtype

    def __cinit__(self, *blocks):
        coef = blocks[0]
        if coef.dtype not in FLOATS or coef.ndim != 2 or not coef.size:
            raise ValueError("the weights must be a 2-D array of float32 or float64")
        if len({(block.dtype, block.shape[1:]) for block in blocks}) > 1:
            raise ValueError("the weights must be of one type and width")
        outputs, features = sum(map(len, blocks)), coef.shape[1]
        padding = -outputs % (SW_ROW_ALIGNMENT // coef.itemsize) if outputs > 1 else 0
        size = features * (outputs + padding) * coef.itemsize
        memory = np.zeros(size + CACHE_LINE, np.uint8)
        table = memory[-memory.ctypes.data % CACHE_LINE:][:size].view(coef.dtype)
        by_feature, step = table.reshape(features, -1), max(CACHE_LINE, TURNED_AT_ONCE // outputs)
        for start in range(0, features, step):
            part = np.concatenate([block[:, start:start + step] for block in blocks])
            by_feature[start:start + step, :outputs] = part.T
        self.table = View(table)
        self.kernels = sw_several() if outputs > 1 else sw_single
        self.features, self.stride, self.outputs = features, outputs + padding, outputs
        self.dtype = coef.dtype

    @property
    def portable(self):
        """Whether the product keeps to the instructions that every CPU of this kind has."""
        return self.kernels == sw_portable or self.kernels == sw_single

    def product(self, data, indices, indptr):
        """The scores of CSR rows, without intercept. The GIL is released meanwhile."""
        if data.dtype not in FLOATS or indices.dtype != np.int32 or indptr.dtype != np.int32:
            raise ValueError("the rows must hold floats, and have int32 indices")
        entries = min(data.size, indices.size)
        if not indptr.size or (np.diff(indptr, prepend=0, append=entries) < 0).any():
            raise ValueError("the rows' indptr does not fit their entries")
        scores = np.empty((indptr.size - 1, self.outputs), np.result_type(data.dtype, self.dtype))
        cdef View values = View(np.require(data, requirements="CA"))
        cdef View columns = View(np.require(indices, requirements="CA"))
        cdef View starts = View(np.require(indptr, requirements="CA"))
        cdef View result = View(scores)
        cdef sw_product task = sw_product(
            values.buffer.buf,
            <const int32_t*>columns.buffer.buf,
            <const int32_t*>starts.buffer.buf,
            indptr.size - 1,
            entries,
            self.table.buffer.buf,
            self.features,
            self.stride,
            result.buffer.buf,
            self.outputs,
        )
        dtypes = 2 * FLOATS.index(data.dtype) + FLOATS.index(self.dtype)
        cdef sw_kernel kernel = self.kernels[dtypes]
        with nogil:
            valid = kernel(&task)
        if not valid:
            raise ValueError("an index is outside the model's features")
        return scores
