"""Documents to the counts of their n-grams, as scikit-learn's vectorizers count them."""

from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint32_t
from libc.string cimport memset

from sparsewire._native.common.memory cimport Vector, as_array, extend, grow, hold, release
from sparsewire._native.kernels.alphabet cimport Alphabet, sw_alphabet
from sparsewire._native.kernels.strings cimport (
    SW_DECLINED,
    SW_DONE,
    SW_NO_MEMORY,
    Strings,
    checked_strings,
    sw_outcome,
    sw_reserve,
    sw_room,
)
from sparsewire._native.kernels.vocabulary cimport Vocabulary, sw_vocabulary

import numpy as np


cdef extern from "analyzer.h" nogil:
    ctypedef enum sw_unit:
        SW_WORD
        SW_CHAR
        SW_CHAR_WB

    ctypedef struct sw_analyzer:
        const sw_alphabet* alphabet
        sw_unit unit
        uint32_t min_n
        uint32_t max_n
        uint32_t shortest_token
        bint spoilable
        const sw_vocabulary* stop_words
        const sw_vocabulary* vocabulary
        uint32_t width
        bint signs

    ctypedef struct sw_desk:
        sw_room keys
        sw_room sorted
        size_t key_count

    # The alphabet may leave an exception set, and the text is then declined.
    sw_outcome sw_analyze(
        const sw_analyzer* analyzer, const uint8_t* text, size_t size, sw_desk* desk
    ) except? SW_DECLINED
    void sw_clear_desk(sw_desk* desk)


cdef extern from "tally.h" nogil:
    uint32_t* sw_sort_keys(uint32_t* keys, uint32_t* other, size_t count, int bits, bint ranks)
    bint sw_can_rank()
    size_t sw_tally(uint32_t* keys, size_t count, bint signs, int32_t* columns)


UNITS = {"word": SW_WORD, "char": SW_CHAR, "char_wb": SW_CHAR_WB}
DTYPES = (np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.int64))

cdef enum:
    FLOAT32
    FLOAT64
    INT64
    SAMPLE_BYTES = 1 << 16  # of text, from whose entries the size of the matrix is foreseen


cdef struct Matrix:
    Vector data
    Vector indices
    int dtype
    size_t itemsize
    size_t text_read
    double all_text


cdef class Counter:
    """Counts the terms of `vocabulary` or, with None, hashes all terms into `width` columns.

    Without an alphabet, each text is a document's words as `packing.pack` leaves them.
    """

    cdef sw_analyzer analyzer
    cdef int key_bits
    cdef bint ranks
    cdef object held

    def __cinit__(
        self,
        Alphabet alphabet,
        *,
        unit,
        ngram_range,
        width,
        shortest_token=1,
        spoilable=False,
        Vocabulary stop_words=None,
        Vocabulary vocabulary=None,
        bint signs=False,
    ):
        min_n, max_n = ngram_range
        if not 1 <= min_n <= max_n or not 1 <= width <= INT32_MAX:
            raise ValueError("the n-grams or the columns are out of range")
        if vocabulary is not None and (signs or vocabulary.width > width):
            raise ValueError("the vocabulary does not fit the columns")
        if alphabet is not None:
            self.analyzer.alphabet = &alphabet.table
        elif unit != "word":
            raise ValueError("characters need an alphabet")
        self.held = alphabet, stop_words, vocabulary
        self.analyzer.unit = UNITS[unit]
        self.analyzer.min_n, self.analyzer.max_n = min_n, max_n
        self.analyzer.shortest_token, self.analyzer.spoilable = shortest_token, spoilable
        self.analyzer.width, self.analyzer.signs = width, signs
        if stop_words is not None:
            self.analyzer.stop_words = &stop_words.table
        if vocabulary is not None:
            self.analyzer.vocabulary = &vocabulary.table
        self.key_bits = int(width - 1).bit_length() + signs
        self.ranks = sw_can_rank()

    def count(self, chunks, dtype):
        """The data, indices and indptr of sorted CSR rows, for (bytes, offsets) chunks of texts.

        None if a text is not UTF-8, or a text or the matrix is too large. The GIL is released.
        """
        cdef Matrix matrix
        cdef sw_desk desk
        cdef Strings texts
        cdef int32_t* ends
        cdef sw_outcome outcome
        memset(&matrix, 0, sizeof(matrix))
        memset(&desk, 0, sizeof(desk))
        matrix.dtype, matrix.itemsize = DTYPES.index(dtype), np.dtype(dtype).itemsize
        matrix.all_text = sum([np.ptp(offsets) for _, offsets in chunks], 0.0)
        held, indptr = [], [np.zeros(1, np.int32)]
        try:
            for data, offsets in chunks:
                texts = checked_strings(data, offsets, held)
                indptr.append(np.empty(texts.count, np.int32))
                ends = <int32_t*>hold(indptr[len(indptr) - 1], held)
                with nogil:
                    outcome = self.count_rows(texts, &desk, &matrix, ends)
                if outcome == SW_NO_MEMORY:
                    raise MemoryError
                if outcome == SW_DECLINED:
                    return None
            data, indices = as_array(&matrix.data, dtype), as_array(&matrix.indices, np.int32)
            return data, indices, np.concatenate(indptr)
        finally:
            sw_clear_desk(&desk)
            release(&matrix.data)
            release(&matrix.indices)

    cdef sw_outcome count_rows(
        self, Strings texts, sw_desk* desk, Matrix* matrix, int32_t* ends
    ) except? SW_DECLINED nogil:
        cdef sw_outcome outcome
        cdef size_t row, size
        for row in range(texts.count):
            size = texts.offsets[row + 1] - texts.offsets[row]
            outcome = sw_analyze(&self.analyzer, texts.data + texts.offsets[row], size, desk)
            if outcome != SW_DONE:
                return outcome
            if desk.key_count and not self.add_row(desk, matrix):
                return SW_NO_MEMORY
            if matrix.indices.size // sizeof(int32_t) > <size_t>INT32_MAX:
                return SW_DECLINED
            ends[row] = matrix.indices.size // sizeof(int32_t)
            matrix.text_read += size
            if matrix.text_read - size <= SAMPLE_BYTES < matrix.text_read:
                foresee(matrix)
        return SW_DONE

    cdef bint add_row(self, sw_desk* desk, Matrix* matrix) noexcept nogil:
        cdef size_t keys = desk.key_count, at
        cdef int32_t* columns = <int32_t*>extend(&matrix.indices, keys * sizeof(int32_t))
        if columns == NULL or not sw_reserve(&desk.sorted, keys * sizeof(uint32_t)):
            return False
        cdef uint32_t* spare = <uint32_t*>desk.sorted.start
        cdef uint32_t* in_order = sw_sort_keys(
            <uint32_t*>desk.keys.start, spare, keys, self.key_bits, self.ranks
        )
        cdef size_t entries = sw_tally(in_order, keys, self.analyzer.signs, columns)
        matrix.indices.size -= (keys - entries) * sizeof(int32_t)
        cdef const int32_t* counts = <const int32_t*>in_order
        cdef uint8_t* values = extend(&matrix.data, entries * matrix.itemsize)
        if values == NULL:
            return False
        if matrix.dtype == FLOAT32:
            for at in range(entries):
                (<float*>values)[at] = counts[at]
        elif matrix.dtype == FLOAT64:
            for at in range(entries):
                (<double*>values)[at] = counts[at]
        else:
            for at in range(entries):
                (<int64_t*>values)[at] = counts[at]
        return True


cdef void foresee(Matrix* matrix) noexcept nogil:
    """Make room for the rest at once. If that fails, the matrix still grows step by step."""
    cdef double growth = matrix.all_text / matrix.text_read
    cdef size_t entries = <size_t>(1.2 * growth * (matrix.indices.size // sizeof(int32_t)))
    grow(&matrix.indices, entries * sizeof(int32_t))
    grow(&matrix.data, entries * matrix.itemsize)
