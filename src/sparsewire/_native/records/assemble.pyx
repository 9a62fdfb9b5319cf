"""Parsed records, one after another, into the arrays of a CSR matrix with ids and labels."""

cimport cython
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint64_t

from sparsewire._native.records.column cimport Column, add_items, finish_column, release_column
from sparsewire._native.common.fault cimport fail, fault_at, malformed, no_memory
from sparsewire._native.records.lists cimport (
    ABSENT,
    BYTES,
    ID,
    INT64,
    KEYS,
    LABEL,
    LABEL_KEYS,
    SHAPE,
    SLOTS,
    TAG,
    VALUES,
    List,
    clear,
    count_strings,
    count_varints,
    discard,
    string_at,
)
from sparsewire._native.common.memory cimport Vector, View, append, as_array, extend, grow, release
from sparsewire._native.records.wire cimport cursor_over, left, read_varint, same_bytes

from sparsewire.batch.limits import MAX_RECORD_BYTES, MAX_WIDTH
from sparsewire.formats.records.tags import TAG_PREFIX


cdef extern from "keys_in.h" nogil:
    void sw_keys_in_init() noexcept
    size_t sw_read_keys(const uint8_t** at, const uint8_t* end, int32_t* keys, size_t n) noexcept
    bint sw_keys_ascend(const int32_t* keys, size_t count) noexcept


sw_keys_in_init()

cdef enum:
    MAX_TAGS = 16

cdef uint64_t max_width = MAX_WIDTH
cdef View tag_prefix_view = View(TAG_PREFIX)
cdef Cursor tag_prefix = tag_prefix_view.cursor


@cython.final
cdef class Assembly:
    cdef Row row
    cdef Column values, ids, labels
    cdef Vector indices, indptr
    cdef Vector tags[MAX_TAGS]
    cdef int tag_count
    cdef size_t rows, labels_per_row, ids_per_row
    cdef int64_t width  # -1 until it is known
    cdef bint width_was_given, keep_labels
    cdef bint all_dense  # so far; the indices of dense rows are left out for as long as it holds
    cdef bint all_ascend

    def __dealloc__(self):
        cdef int index
        for index in range(<int>SLOTS):
            release(&self.row.lists[index].joined)
        for index in range(<int>MAX_TAGS):
            release(&self.tags[index])
        release(&self.row.payload)
        release(&self.indices)
        release(&self.indptr)
        release_column(&self.values)
        release_column(&self.ids)
        release_column(&self.labels)

    cdef bint add_row(self, Fault* fault) noexcept nogil:
        cdef List* lists = self.row.lists
        cdef size_t count = 0
        if lists[<int>VALUES].kind == ABSENT:
            return fail(fault, "no_values", 0, 0)
        if lists[<int>VALUES].kind == BYTES:
            return fail(fault, "not_numbers", 0, 0)
        if not add_items(&self.values, &lists[<int>VALUES], &count, fault):
            return False
        cdef bint dense = count > 0 and lists[<int>KEYS].kind == ABSENT
        if not self.check_width(count, dense, fault):
            return False
        if self.all_dense and not dense:
            self.all_dense = False
            if not self.add_dense_indices(self.rows):
                return no_memory(fault)
        if not dense:
            if not self.add_keys(count, fault):
                return False
        elif not self.all_dense and not self.add_dense_indices(1):
            return no_memory(fault)
        cdef int64_t end = self.values.count
        if not append(&self.indptr, cursor_over(&end, 8)):
            return no_memory(fault)
        return (
            self.add_id(fault)
            and (not self.keep_labels or self.add_label(fault))
            and self.add_tag(fault)
            and discard(lists, SLOTS, fault)
        )

    cdef bint check_width(self, size_t count, bint dense, Fault* fault) noexcept nogil:
        cdef Cursor shape = self.row.lists[<int>SHAPE].bytes
        cdef uint64_t length = 0
        cdef uint64_t width = 1 if left(shape) else count
        if not left(shape) and not dense:
            return self.width >= 0 or count == 0 or fail(fault, "no_width", 0, 0)
        while left(shape):
            if not read_varint(&shape, &length):
                return malformed(fault)
            if length > max_width or (width > 1 and length > max_width // width):
                return fail(fault, "too_wide", max_width, 0)
            width *= length
        clear(&self.row.lists[<int>SHAPE])
        if dense and width != count:
            return fail(fault, "lengths_differ", 0, count)
        if self.width >= 0 and width != <uint64_t>self.width:
            if self.width_was_given:
                return fail(fault, "wrong_width", width, self.width)
            return fail(fault, "width_changes", width, self.width)
        self.width = width
        return True

    cdef bint add_dense_indices(self, size_t rows) noexcept nogil:
        # A dense row lies within one record, so its width fits int32.
        cdef int32_t column
        cdef int32_t* indices
        for _ in range(rows):
            indices = <int32_t*>extend(&self.indices, 4 * self.width)
            if indices == NULL:
                return False
            for column in range(self.width):
                indices[column] = column
        return True

    cdef bint add_keys(self, size_t count, Fault* fault) noexcept nogil:
        cdef List* keys = &self.row.lists[<int>KEYS]
        cdef Cursor cursor = keys.bytes
        cdef bint wide = self.width > INT32_MAX
        cdef uint8_t* target = extend(&self.indices, count * (8 if wide else 4))
        cdef int32_t* narrow = <int32_t*>target
        cdef size_t index, done = 0
        cdef uint64_t key = 0
        if target == NULL:
            return no_memory(fault)
        while done < count and left(cursor):
            if not wide:
                done += sw_read_keys(&cursor.at, cursor.end, narrow + done, count - done)
                if done == count or not left(cursor):
                    break
            if not read_varint(&cursor, &key):
                return malformed(fault)
            if key >= <uint64_t>self.width:
                return fail(fault, "outside_width", key, self.width)
            if wide:
                (<int64_t*>target)[done] = key
                self.all_ascend &= done == 0 or (<uint64_t*>target)[done - 1] < key
            else:
                narrow[done] = <int32_t>key
            done += 1
        if done < count or left(cursor):
            if count_varints(keys.bytes) < 0:
                return malformed(fault)
            return fail(fault, "lengths_differ", count_varints(keys.bytes), count)
        clear(keys)
        if wide or count == 0:
            return True
        cdef bint ascend = sw_keys_ascend(narrow, count)
        self.all_ascend &= ascend
        if not ascend or narrow[count - 1] >= self.width:
            for index in range(count):
                if narrow[index] >= self.width:
                    return fail(fault, "outside_width", narrow[index], self.width)
        return True

    cdef bint add_id(self, Fault* fault) noexcept nogil:
        cdef List* items = &self.row.lists[<int>ID]
        cdef size_t count = 0
        if left(items.bytes):
            if items.kind != BYTES and items.kind != INT64:
                return fail(fault, "bad_id", 0, 0)
            if not add_items(&self.ids, items, &count, fault):
                return False
            if count > 1:
                return fail(fault, "bad_id", 0, 0)
        if self.rows and count != self.ids_per_row:
            return fail(fault, "ids_change", 0, 0)
        self.ids_per_row = count
        return True

    cdef bint add_label(self, Fault* fault) noexcept nogil:
        cdef size_t count = 0
        if self.row.lists[<int>LABEL_KEYS].kind != ABSENT:
            return fail(fault, "sparse_label", 0, 0)
        if not add_items(&self.labels, &self.row.lists[<int>LABEL], &count, fault):
            return False
        if self.rows and count != self.labels_per_row:
            return fail(fault, "labels_change", count, self.labels_per_row)
        self.labels_per_row = count
        return True

    cdef bint add_tag(self, Fault* fault) noexcept nogil:
        """Collect the distinct tags. Other writers' metadata counts as the empty tag."""
        cdef List* items = &self.row.lists[<int>TAG]
        cdef Cursor tag = string_at(items, 0) if count_strings(items) else Cursor(NULL, NULL)
        cdef int index
        if not same_bytes(cursor_over(tag.at, min(left(tag), left(tag_prefix))), tag_prefix):
            tag.end = tag.at
        for index in range(self.tag_count):
            if same_bytes(tag, cursor_over(self.tags[index].start, self.tags[index].size)):
                return True
        if self.tag_count == MAX_TAGS:
            return fail(fault, "too_many_tags", MAX_TAGS, 0)
        self.tag_count += 1
        return append(&self.tags[self.tag_count - 1], tag) or no_memory(fault)

    cdef dict finish(self):
        cdef int index
        dense = self.all_dense and self.rows > 0
        index_type = "int64" if self.width > INT32_MAX else "int32"
        return dict(
            rows=self.rows,
            width=None if self.width < 0 else self.width,
            values=finish_column(&self.values),
            indices=None if dense else as_array(&self.indices, index_type),
            indptr=as_array(&self.indptr, "int64"),
            canonical=self.all_ascend,
            ids=finish_column(&self.ids) if self.ids_per_row else None,
            labels=finish_column(&self.labels) if self.labels_per_row else None,
            labels_per_row=self.labels_per_row,
            tags=[as_array(&self.tags[index], "u1").tobytes() for index in range(self.tag_count)],
        )


cdef object assemble(
    object body, FrameReader read, Parser parse, dict names, object n_features, bint labels
):
    """The fields of incoming.Decoded and None, or None and the fault."""
    cdef View name, view = View(body)
    cdef Cursor cursor = view.cursor
    cdef Assembly assembly = Assembly.__new__(Assembly)
    cdef Fault fault = Fault(NULL, 0, 0)
    cdef Frame frame
    cdef size_t offset = 0
    cdef int64_t zero = 0

    held = {slot: View(text) for slot, text in names.items()}
    for slot, name in held.items():
        assembly.row.names[<int>slot] = name.cursor
    assembly.width_was_given = n_features is not None
    assembly.width = -1 if n_features is None else n_features
    assembly.keep_labels = labels
    assembly.all_dense = assembly.all_ascend = True
    if read == NULL and left(cursor) > <size_t>MAX_RECORD_BYTES:
        fail(&fault, "too_large", left(cursor), MAX_RECORD_BYTES)
        return None, fault_at(&fault, 0, 0)
    # Floats and their indices take less room than the body, so these two seldom have to move.
    if not (
        grow(&assembly.values.items, left(cursor))
        and grow(&assembly.indices, left(cursor))
        and append(&assembly.indptr, cursor_over(&zero, 8))
    ):
        raise MemoryError

    with nogil:
        while left(cursor):
            offset = cursor.at - view.cursor.at
            if read == NULL:
                frame = Frame(cursor, False, False)
                cursor.at = cursor.end
            elif not read(&cursor, &frame, &fault):
                break
            if not (parse(&assembly.row, &frame, &fault) and assembly.add_row(&fault)):
                break
            assembly.rows += 1
    if fault.name != NULL:
        return None, fault_at(&fault, assembly.rows, offset)
    return assembly.finish(), None
