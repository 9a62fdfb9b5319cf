"""A slow second reading of both record formats, on the protobuf library and google-crc32c.

`expected_rows` says what a body means, or raises Rejected. It shares no code with the codecs.
"""

import math
import struct
from typing import NamedTuple

import google_crc32c
import numpy as np
import scipy.sparse as sp
from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.message import DecodeError

from sparsewire.formats.records import messages

MAGIC = bytes.fromhex("0a23d7ce")


class Rejected(Exception):
    pass


class Row(NamedTuple):
    values: np.ndarray
    keys: list | None  # None for a dense row
    width: int | None
    id: bytes | int | None
    label: list
    tagged: bool


def _as_on_the_wire(message_class):
    """The same message with maps as lists of entries, and strings as bytes.

    protobuf's implementations disagree on map entries with unknown fields and on bad UTF-8.
    """
    file = descriptor_pb2.FileDescriptorProto()
    message_class.DESCRIPTOR.file.CopyToProto(file)
    for outer in file.message_type:
        for message in (outer, *outer.nested_type):
            message.ClearField("options")
            for field in message.field:
                if field.type == field.TYPE_STRING:
                    field.type = field.TYPE_BYTES
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    descriptor = pool.FindMessageTypeByName(message_class.DESCRIPTOR.full_name)
    return messages._message_class(descriptor)


_Record, _Example = _as_on_the_wire(messages.Record), _as_on_the_wire(messages.Example)


def _checksum(data):
    crc = google_crc32c.value(bytes(data))
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def tfrecord_frame(payload):
    length = struct.pack("<Q", len(payload))
    return length + _checksum(length) + payload + _checksum(payload)


def recordio_frame(payload, flag=0):
    word = struct.pack("<I", flag << 29 | len(payload))
    return MAGIC + word + payload + bytes(-len(payload) % 4)


def recordio_parts(parts):
    flags = [0] if len(parts) == 1 else [1, *[2] * (len(parts) - 2), 3]
    return b"".join(map(recordio_frame, parts, flags))


FRAME = {"recordio": recordio_frame, "tfrecord": tfrecord_frame}


def tfrecord_payloads(body):
    while body:
        size = int.from_bytes(body[:8], "little")
        payload = body[12 : 12 + size]
        if len(payload) != size or not body.startswith(tfrecord_frame(payload)):
            raise Rejected("framing")
        yield [payload]
        body = body[16 + size :]


def recordio_payloads(body):
    """For each record, the payloads that it may stand for: two, if it came in parts."""
    parts = []
    while body:
        flag, size = divmod(int.from_bytes(body[4:8], "little"), 2**29)
        end = 8 + size + -size % 4
        if body[:4] != MAGIC or len(body) < end or flag not in ((2, 3) if parts else (0, 1)):
            raise Rejected("framing")
        parts.append(body[8 : 8 + size])
        body = body[end:]
        if flag in (0, 3):
            yield list(dict.fromkeys([b"".join(parts), MAGIC.join(parts)]))
            parts = []
    if parts:
        raise Rejected("framing")


def _parse(message_class, payload):
    try:
        return message_class.FromString(payload)
    except DecodeError:
        raise Rejected("malformed") from None


def _member(entries, name, oneof):
    """The kind and the message that a map's entry holds; (None, None) without either."""
    value = {entry.key: entry.value for entry in entries}.get(name)
    kind = None if value is None else value.WhichOneof(oneof)
    return kind, kind and getattr(value, kind)


def record_row(payload):
    record = _parse(_Record, payload)
    kind, tensor = _member(record.features, b"values", "value")
    if kind in (None, "bytes"):
        raise Rejected("no values")
    values = np.array(tensor.values, kind.removesuffix("_tensor"))
    kind, label = _member(record.label, b"values", "value")
    return Row(
        values,
        None if len(values) and not tensor.keys else list(tensor.keys),
        math.prod(tensor.shape) if tensor.shape else None,
        record.uid if record.HasField("uid") else None,
        [] if kind is None else list(label.value if kind == "bytes" else label.values),
        record.metadata.startswith(b'{"sparsewire":'),
    )


def example_row(payload):
    entries = _parse(_Example, payload).features.feature
    names = {entry.key for entry in entries}

    def items(name):
        kind, found = _member(entries, name, "kind")
        twin = _member(entries, name + b"_float64", "kind")[1]
        if twin is not None and name in names and name in (b"values", b"label"):
            if len(twin.value) != 1 or not isinstance(twin.value[0], bytes):
                raise Rejected("twin")
            return np.frombuffer(twin.value[0][: len(twin.value[0]) // 8 * 8], "<f8")
        dtype = {"int64_list": np.int64, "bytes_list": object}.get(kind, np.float32)
        return np.array(list(found.value) if kind else [], dtype)

    values, shape, ids = items(b"values"), items(b"shape").tolist(), items(b"id").tolist()
    if b"values" not in names or values.dtype == object:
        raise Rejected("no values")
    if not all(isinstance(length, int) for length in shape):
        raise Rejected("shape")
    return Row(
        values,
        None if len(values) and b"indices" not in names else items(b"indices").tolist(),
        math.prod(shape) if shape else None,
        ids[0] if ids else None,
        items(b"label").tolist(),
        b"sparsewire" in names,
    )


def expected_rows(body, format):
    """For each record, the rows that it may mean: one, unless it came in parts."""
    if format == "recordio":
        parse = record_row
        records = recordio_payloads(body) if body[:4] in (MAGIC, b"") else [[body]]
    else:
        parse = example_row
        framed = not body or body[8:12] == _checksum(body[:8])
        records = tfrecord_payloads(body) if framed else [[body]]
    expected = []
    for payloads in records:
        expected.append([])
        for payload in payloads:
            try:
                expected[-1].append(parse(payload))
            except Rejected:
                if payload is payloads[-1] and not expected[-1]:
                    raise
    return expected


def _matches(rows, index, row):
    X = rows.X
    width = X.shape[1]
    keys = list(range(len(row.values))) if row.keys is None else row.keys
    stated = len(row.values) if row.keys is None else row.width
    if (
        len(keys) != len(row.values)
        or stated not in (None, width)
        or row.width not in (None, width)
    ):
        return False
    if not all(isinstance(key, int) and 0 <= key < width for key in keys):
        return False
    with np.errstate(all="ignore"):
        data = row.values.astype(X.dtype)
    if not np.array_equal(data.astype(float), row.values.astype(float), equal_nan=True):
        return False
    want = sp.csr_matrix((data, np.array(keys, np.int64), [0, len(keys)]), shape=(1, width))
    want.sum_duplicates()
    if rows.layout == "dense":
        want.eliminate_zeros()
    entries = slice(X.indptr[index], X.indptr[index + 1])
    # With more than two duplicates, the order of addition depends on the rows around them.
    same_values = np.array_equal(X.data[entries], want.data, equal_nan=X.dtype.kind == "f")
    if not np.array_equal(X.indices[entries], want.indices) or not (
        same_values or len(keys) - len(set(keys)) > 1
    ):
        return False
    return _same_id(rows, index, row) and _same_label(rows, index, row)


def _same_id(rows, index, row):
    if rows.ids is None or row.id is None:
        return rows.ids is None and row.id is None
    found = rows.ids[index]
    if isinstance(found, str):
        return found.encode() == row.id
    return (row.tagged or isinstance(row.id, int)) and found == int(row.id)


def _same_label(rows, index, row):
    found = [] if rows.labels is None else np.reshape(rows.labels[index : index + 1], -1).tolist()
    found = [label.encode() if isinstance(label, str) else label for label in found]
    return len(found) == len(row.label) and all(
        ours == theirs or (ours != ours and theirs != theirs)
        for ours, theirs in zip(found, row.label, strict=True)
    )


def assert_read_as_protobuf_does(rows, body, format):
    """`rows` is what sw.decode made of the body."""
    expected = expected_rows(body, format)
    assert len(rows) == len(expected)
    for index, readings in enumerate(expected):
        assert any(_matches(rows, index, row) for row in readings), (index, readings)
