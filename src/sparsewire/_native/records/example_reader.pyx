"""Reads TensorFlow's `Example` message: a map of features, each a list of one kind."""

from libc.stdint cimport uint32_t

from sparsewire._native.records.assemble cimport FrameReader, assemble
from sparsewire._native.records.entries cimport Entry, names_slot, next_value, read_entry
from sparsewire._native.common.fault cimport Fault, fail, malformed
from sparsewire._native.records.frames cimport Frame, check_payload, read_tfrecord
from sparsewire._native.records.lists cimport (
    ABSENT,
    BYTES,
    FLOAT32,
    FLOAT64,
    ID,
    INT64,
    KEYS,
    LABEL,
    LABEL_FLOAT64,
    NO_KIND,
    SHAPE,
    SLOTS,
    TAG,
    UNUSED,
    VALUES,
    VALUES_FLOAT64,
    Kind,
    List,
    Row,
    add_field,
    count_strings,
    discard,
    string_at,
)
from sparsewire._native.records.wire cimport LENGTH, Cursor, Field, is_delimited, left, read_field


cdef extern from *:
    """
    #include <string.h>
    /* No early exit, so that the compiler turns the loop into vector code. */
    static int sw_rounds_to(const unsigned char *doubles, const unsigned char *floats, size_t n) {
        int differ = 0;
        for (size_t i = 0; i < n; i++) {
            double exact;
            float stored, rounded;
            memcpy(&exact, doubles + 8 * i, 8);
            memcpy(&stored, floats + 4 * i, 4);
            rounded = (float)exact;
            differ |= (rounded != stored) & ((rounded == rounded) | (stored == stored));
        }
        return !differ;
    }
    """
    bint sw_rounds_to(const unsigned char* doubles, const unsigned char* floats, size_t n) nogil


cdef inline Kind kind_of(uint32_t number) noexcept nogil:
    return BYTES if number == 1 else FLOAT32 if number == 2 else INT64 if number == 3 else ABSENT


cdef inline List* list_for(Row* row, Entry* entry) noexcept nogil:
    cdef int slot
    for slot in range(<int>SLOTS):
        if names_slot(row, entry, slot):
            return &row.lists[slot]
    return &row.lists[<int>UNUSED]


cdef inline bint read_list(Row* row, List* items, Cursor cursor, Fault* fault) noexcept nogil:
    cdef Field field
    while left(cursor):
        if not read_field(&cursor, &field):
            return malformed(fault)
        if field.number == 1 and not add_field(row, items, &field, fault):
            return False
    return True


cdef inline bint read_feature(Row* row, Cursor cursor, Fault* fault) noexcept nogil:
    cdef Entry entry
    cdef Cursor feature
    cdef Field field
    cdef Kind kind
    if not read_entry(row, cursor, &entry, fault):
        return False
    cdef List* items = list_for(row, &entry)
    # A later entry with the same key replaces an earlier one, as a later kind does in a Feature.
    if not discard(items, 1, fault):
        return False
    items.kind = NO_KIND
    while next_value(&entry, &feature):
        while left(feature):
            if not read_field(&feature, &field):
                return malformed(fault)
            kind = kind_of(field.number)
            if kind == ABSENT or field.wire_type != LENGTH:
                continue
            if kind != items.kind and not discard(items, 1, fault):
                return False
            items.kind = kind
            if not read_list(row, items, field.body, fault):
                return False
    return True


cdef inline bint prefer_twin(List* floats, List* twin, Fault* fault) noexcept nogil:
    """Use the float64 form of a feature, if it still rounds to what TensorFlow would read."""
    if twin.kind == ABSENT or floats.kind == ABSENT:
        return True
    if count_strings(twin) != 1 or floats.kind > FLOAT32:
        return fail(fault, "stale_float64", 0, 0)
    cdef Cursor doubles = string_at(twin, 0)
    cdef size_t count = left(floats.bytes) // 4
    if left(doubles) != 8 * count or not sw_rounds_to(doubles.at, floats.bytes.at, count):
        return fail(fault, "stale_float64", 0, 0)
    floats.kind = FLOAT64
    floats.bytes = doubles
    return True


cdef inline bint holds_non_integers(List* items) noexcept nogil:
    return items.kind != INT64 and left(items.bytes) > 0


cdef bint parse(Row* row, Frame* frame, Fault* fault) noexcept nogil:
    cdef Cursor cursor = frame.payload
    cdef Field features, field
    while left(cursor):
        if not read_field(&cursor, &features):
            return malformed(fault)
        while is_delimited(&features, 1) and left(features.body):
            if not read_field(&features.body, &field):
                return malformed(fault)
            if is_delimited(&field, 1) and not read_feature(row, field.body, fault):
                return False
    cdef List* lists = row.lists
    if holds_non_integers(lists + <int>KEYS) or holds_non_integers(lists + <int>SHAPE):
        return fail(fault, "not_integers", 0, 0)
    return (
        prefer_twin(lists + <int>VALUES, lists + <int>VALUES_FLOAT64, fault)
        and prefer_twin(lists + <int>LABEL, lists + <int>LABEL_FLOAT64, fault)
    )


cdef bint read_checked(Cursor* cursor, Frame* frame, Fault* fault) noexcept nogil:
    return read_tfrecord(cursor, frame, fault) and check_payload(frame, fault)


SLOT_OF = {
    "values": VALUES,
    "indices": KEYS,
    "shape": SHAPE,
    "id": ID,
    "label": LABEL,
    "values_float64": VALUES_FLOAT64,
    "label_float64": LABEL_FLOAT64,
    "sparsewire": TAG,
}


def read_examples(body, bint framed, dict names, n_features, bint labels):
    """`names` maps each role in SLOT_OF to the name that its feature has in these records."""
    cdef FrameReader read = NULL
    if framed:
        read = read_checked
    slots = {SLOT_OF[role]: name.encode() for role, name in names.items()}
    return assemble(body, read, parse, slots, n_features, labels)
