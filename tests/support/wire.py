"""Records as other writers make them: by the protobuf library, or field by field."""

import struct

from hypothesis import strategies as st

from sparsewire.formats.records.messages import Example, Record

FORMATS = ["recordio", "tfrecord"]


def record(values=(), keys=(), shape=(), kind="float32", uid=None, label=None):
    message = Record(uid=uid)
    tensor = getattr(message.features["values"], f"{kind}_tensor")
    tensor.SetInParent()
    tensor.values.extend(values)
    tensor.keys.extend(keys)
    tensor.shape.extend(shape)
    if label is not None:
        message.label["values"].float32_tensor.values.append(label)
    return message.SerializeToString()


def example(**features):
    message = Example()
    for name, items in features.items():
        feature = message.features.feature[name]
        if items:
            kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(items[0])]
            getattr(feature, kind).value.extend(items)
    return message.SerializeToString(deterministic=True)


def sparse_row(format, values, keys, width):
    shape = [] if width is None else [width]
    if format == "recordio":
        return record(values, keys, shape)
    return example(values=values, indices=keys, **({"shape": shape} if shape else {}))


def varint(value):
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, body):
    return varint(number << 3 | 2) + varint(len(body)) + body


UNKNOWN_FIELDS = [
    varint(20 << 3) + varint(2**63),
    varint(21 << 3 | 1) + bytes(8),
    field(3000, b"\x0a\xff"),
    varint(23 << 3 | 5) + b"\xff" * 4,
    varint(24 << 3 | 3) + field(1, b"values") + varint(24 << 3 | 4),  # a group
]
_SCALARS = {
    "float32": (5, struct.Struct("<f").pack),
    "float64": (1, struct.Struct("<d").pack),
    "int32": (0, varint),
    "int64": (0, varint),
}


def repeated(draw, number, kind, items):
    """A repeated field as a list of pieces: packed, unpacked or some of each."""
    wire_type, pack = _SCALARS[kind]
    pieces = []
    while items:
        count = draw(st.integers(0, len(items)))
        if count:
            pieces.append(field(number, b"".join(map(pack, items[:count]))))
        else:
            pieces.append(varint(number << 3 | wire_type) + pack(items[0]))
        items = items[max(count, 1) :]
    return pieces


def shuffled(draw, *sequences):
    """Interleave the sequences and some unknown fields, keeping the order within each."""
    queues = [*map(list, sequences), draw(st.lists(st.sampled_from(UNKNOWN_FIELDS), max_size=1))]
    turns = draw(st.permutations([n for n, queue in enumerate(queues) for _ in queue]))
    return b"".join(queues[turn].pop(0) for turn in turns)


def _entry(draw, map_number, key, list_number, content):
    value = shuffled(draw, [field(list_number, content)])
    return field(map_number, shuffled(draw, [field(1, key)], [field(2, value)]))


def odd_record(draw, kind, values, keys, shape):
    """A Record with its fields in any order, split and unpacked, among unknown ones."""
    tensor = shuffled(
        draw,
        repeated(draw, 1, kind, values),
        repeated(draw, 2, "int64", keys or []),
        repeated(draw, 3, "int64", shape),
    )
    replaced = [record([9.0], [0], [1])] * draw(st.integers(0, 1))
    ours = _entry(draw, 1, b"values", {"float32": 2, "float64": 3, "int32": 7}[kind], tensor)
    other = _entry(draw, 1, b"other", 9, field(1, b"text"))
    return shuffled(draw, [*replaced, ours], [other], [field(5, b"configuration")])


def odd_example(draw, kind, values, keys, shape):
    lists = {b"values": (kind, values), b"shape": ("int64", shape), b"other": ("int64", [-1])}
    if keys is not None:
        lists[b"indices"] = ("int64", keys)
    entries = [
        _entry(draw, 1, name, 2 + (of == "int64"), shuffled(draw, repeated(draw, 1, of, items)))
        for name, (of, items) in lists.items()
    ]
    # Two serialized Examples end to end are one Example, with the features of both.
    cut = draw(st.integers(0, len(entries)))
    halves = [field(1, shuffled(draw, half)) for half in (entries[:cut], entries[cut:])]
    return shuffled(draw, *([half] for half in halves))
