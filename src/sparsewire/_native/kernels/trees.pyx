"""Sums of trees' leaves. model/kernels/trees/layout.py makes the arrays, and vouches for them."""

from libc cimport math
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uintptr_t

from sparsewire._native.common.memory cimport hold

import numpy as np


cdef extern from "sweep.h" nogil:
    enum:
        SW_DONE, SW_NO_MEMORY, SW_FLIPPED, SW_NAN_JUMPS, SW_LEAF, SW_FLAG_BITS

    ctypedef struct sw_forest:
        const void* nodes
        const void* roots
        const void* outputs_of
        const void* sets
        const void* features
        const void* slots
        const void* values
        size_t trees, used, width, leaf_width, outputs
        bint single, categorical
        double missing

    ctypedef struct sw_plan:
        const void* steps
        const void* first_steps
        const void* scales
        const double* cuts
        const int8_t* tables
        const int8_t* absent
        size_t columns

    ctypedef struct sw_rows:
        const char* data
        const int32_t* indices
        const int32_t* indptr
        ptrdiff_t row_stride, column_stride
        size_t count
        bint single
        double tiny

    ctypedef struct sw_cpu:
        pass

    sw_cpu sw_choose_cpu(int)
    int sw_add(sw_cpu, sw_forest, const sw_plan*, sw_rows, void*)


cdef extern from "shap.h" nogil:
    enum:
        SW_DEEPEST

    ctypedef struct sw_explaining:
        const double* shares
        const double* means
        const double* rule
        size_t points, column
        const double* x
        double* weights
        size_t rows

    void sw_add_shap(const sw_forest*, const sw_explaining*, size_t)
    void sw_add_path(const sw_forest*, const sw_explaining*, size_t)


NODE = np.dtype([("threshold", "f8"), *[(n, "u4") for n in ("feature", "slot", "jump", "flags")]])
FLIPPED, NAN_JUMPS, LEAF, FLAG_BITS = SW_FLIPPED, SW_NAN_JUMPS, SW_LEAF, SW_FLAG_BITS
DEEPEST = SW_DEEPEST
FEW_ROWS = 16  # fewer walk, as a sweep costs the same for one row as for a block


cdef void* address(object array, object dtype, list held) except? NULL:
    return hold(np.require(array, dtype, "CA").reshape(-1).view(np.uint8), held)


def preorder(first, second, roots):
    """The nodes that the roots reach, in preorder, and their depths. A leaf's children are -1."""
    cdef list held = []
    cdef int64_t size = len(first), count = 0, waiting = len(roots), node, depth
    if len(second) != size:
        raise ValueError("a node lacks a child")
    order, depths = np.empty(size, np.int64), np.empty(size, np.int64)
    pending = np.zeros((waiting + size + 1, 2), np.int64)
    pending[:waiting, 0] = roots[::-1]
    cdef int64_t* firsts = <int64_t*>address(first, np.int64, held)
    cdef int64_t* seconds = <int64_t*>address(second, np.int64, held)
    cdef int64_t* ordered = <int64_t*>address(order, np.int64, held)
    cdef int64_t* deep = <int64_t*>address(depths, np.int64, held)
    cdef int64_t* stack = <int64_t*>address(pending, np.int64, held)
    cdef uint8_t* seen = hold(np.zeros(size, np.uint8), held)
    while waiting:
        waiting -= 1
        node, depth = stack[2 * waiting], stack[2 * waiting + 1]
        if not 0 <= node < size or seen[node]:
            raise ValueError("the nodes do not form trees")
        seen[node], ordered[count], deep[count] = True, node, depth
        count += 1
        if firsts[node] != -1 or seconds[node] != -1:
            stack[2 * waiting], stack[2 * waiting + 2] = seconds[node], firsts[node]
            stack[2 * waiting + 1] = stack[2 * waiting + 3] = depth + 1
            waiting += 2
    return order[:count], depths[:count]


def exp(values):
    """By the C library, as LightGBM does it. NumPy's own differs in the last bit."""
    cdef list held = []
    result = np.array(values, np.float64, order="C")
    cdef double* at = <double*>address(result, np.float64, held)
    cdef size_t k, size = result.size
    with nogil:
        for k in range(size):
            at[k] = math.exp(at[k])
    return result


cdef class Trees:
    """Nothing writes to its arrays, so threads and forked workers share them."""

    cdef sw_forest forest
    cdef sw_plan plan
    cdef sw_cpu cpu
    cdef list held
    cdef object dtype

    def __cinit__(self, layout, plan=None, vector_bytes=64):
        self.held = held = []
        self.dtype = layout.values.dtype
        self.cpu = sw_choose_cpu(vector_bytes)
        slots = np.zeros(layout.width, np.uint32)
        slots[layout.features] = np.arange(1, len(layout.features) + 1)
        self.forest = sw_forest(
            address(layout.nodes, NODE, held),
            address(layout.roots, np.uint32, held),
            address(layout.outputs_of, np.uint32, held),
            address(layout.sets, np.uint32, held),
            address(layout.features, np.uint32, held),
            address(slots, np.uint32, held),
            address(layout.values, self.dtype, held),
            len(layout.outputs_of),
            len(layout.features),
            layout.width,
            layout.values.shape[1],
            layout.outputs,
            self.dtype == np.float32,
            len(layout.sets) > 1,
            layout.missing,
        )
        if plan is not None:
            self.plan = sw_plan(
                address(plan.steps, np.uint32, held),
                address(plan.first_steps, np.uint32, held),
                address(plan.scales, np.uint32, held),
                <double*>address(plan.cuts, np.float64, held),
                <int8_t*>address(plan.tables, np.int8, held),
                <int8_t*>address(plan.absent, np.int8, held),
                len(plan.absent),
            )

    def add(self, X, start, double tiny):
        """`start` plus each row's leaves. None if a row repeats a column, or has one too far."""
        cdef list held = []
        cdef sw_rows rows = self.read(X, tiny, held)
        sums = np.empty((rows.count, self.forest.outputs), self.dtype)
        sums[:] = start
        cdef void* out = address(sums, self.dtype, held)
        cdef sw_plan* plan = &self.plan if self.plan.columns and rows.count >= FEW_ROWS else NULL
        with nogil:
            status = sw_add(self.cpu, self.forest, plan, rows, out)
        if status == SW_NO_MEMORY:
            raise MemoryError
        return sums if status == SW_DONE else None

    def explain(self, table, shares, means, size_t column, trees, rules):
        """Each used feature's contribution to one column of these trees' values. See shap.h.

        `table` is rows x used features. `rules` are by tree, and all None to go by paths.
        """
        cdef list held = []
        if table.shape[1:] != (self.forest.used,) or column >= self.forest.leaf_width:
            raise ValueError("the rows or the column do not fit the trees")
        weights = np.zeros(table.shape)
        cdef sw_explaining task = sw_explaining(
            <double*>address(shares, np.float64, held),
            <double*>address(means, np.float64, held),
            NULL,
            0,
            column,
            <double*>address(table, np.float64, held),
            <double*>address(weights, np.float64, held),
            len(table),
        )
        cdef size_t tree
        for tree, rule in zip(trees, rules):
            if rule is not None:
                task.rule, task.points = <double*>address(rule, np.float64, held), rule.shape[1]
            with nogil:
                if task.rule:
                    sw_add_shap(&self.forest, &task, tree)
                else:
                    sw_add_path(&self.forest, &task, tree)
        return weights

    cdef sw_rows read(self, X, double tiny, list held) except *:
        if X.dtype not in (np.float32, np.float64) or X.shape[1:] != (self.forest.width,):
            raise ValueError("the rows must hold floats, and be as wide as the model")
        cdef sw_rows rows = sw_rows(
            NULL, NULL, NULL, 0, X.dtype.itemsize, X.shape[0], X.dtype == np.float32, tiny
        )
        if isinstance(X, np.ndarray):
            X = np.require(X, requirements="A")
            held.append(X)
            rows.data = <char*><uintptr_t>X.ctypes.data
            rows.row_stride, rows.column_stride = X.strides
            return rows
        steps = np.diff(X.indptr, prepend=0, append=min(X.data.size, X.indices.size))
        if len(X.indptr) != X.shape[0] + 1 or (steps < 0).any():
            raise ValueError("the rows' indptr does not fit their entries")
        rows.data = <char*>address(X.data, X.dtype, held)
        rows.indices = <int32_t*>address(X.indices, np.int32, held)
        rows.indptr = <int32_t*>address(X.indptr, np.int32, held)
        return rows
