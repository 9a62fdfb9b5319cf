"""The protobuf classes of SageMaker's Record and of tf.Example, built from their field numbers.

They live in a descriptor pool of their own: a second `tensorflow.Example` in the global pool
crashes a process that also imports TensorFlow. Building them at import, rather than shipping
generated code, is what lets one source serve every protobuf from 3.20 on.
"""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

# What `FromString` raises at bad bytes. The last two come from protobuf's pure-Python parser,
# which is what 3.20 runs on Python 3.11 and later.
PARSE_ERRORS = (DecodeError, UnicodeDecodeError, RecursionError)

_Field = descriptor_pb2.FieldDescriptorProto
_pool = descriptor_pool.DescriptorPool()

# A field is "number name type [rule]". A `map` has string keys; `oneof:x` is a member of oneof x.
_Schema = dict[str, list[str]]


def _tensor(value_type: str) -> list[str]:
    return [f"1 values {value_type} packed", "2 keys uint64 packed", "3 shape uint64 packed"]


_RECORD: _Schema = {
    "Float32Tensor": _tensor("float"),
    "Float64Tensor": _tensor("double"),
    "Int32Tensor": _tensor("int32"),
    "Bytes": ["1 value bytes repeated", "2 content_type string"],
    "Value": [
        "2 float32_tensor Float32Tensor oneof:value",
        "3 float64_tensor Float64Tensor oneof:value",
        "7 int32_tensor Int32Tensor oneof:value",
        "9 bytes Bytes oneof:value",
    ],
    "Record": [
        "1 features Value map",
        "2 label Value map",
        "3 uid string",
        "4 metadata string",
        "5 configuration string",
    ],
}
_EXAMPLE: _Schema = {
    "BytesList": ["1 value bytes repeated"],
    "FloatList": ["1 value float packed"],
    "Int64List": ["1 value int64 packed"],
    "Feature": [
        "1 bytes_list BytesList oneof:kind",
        "2 float_list FloatList oneof:kind",
        "3 int64_list Int64List oneof:kind",
    ],
    "Features": ["1 feature Feature map"],
    "FeatureList": ["1 feature Feature repeated"],
    "FeatureLists": ["1 feature_list FeatureList map"],
    "Example": ["1 features Features"],
    "SequenceExample": ["1 context Features", "2 feature_lists FeatureLists"],
}


def _add_field(
    message: Any, package: str, number: str, name: str, kind: str, rule: str = ""
) -> None:
    if rule == "map":
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        _add_field(entry, package, "1", "key", "string")
        _add_field(entry, package, "2", "value", kind)
        kind = f"{message.name}.{entry.name}"
    label = (
        _Field.LABEL_REPEATED if rule in ("map", "packed", "repeated") else _Field.LABEL_OPTIONAL
    )
    field = message.field.add(name=name, number=int(number), label=label)
    if kind.islower():
        field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    else:
        field.type, field.type_name = _Field.TYPE_MESSAGE, f".{package}.{kind}"
    if rule == "packed":
        field.options.packed = True
    if rule.startswith("oneof:"):
        if not message.oneof_decl:
            message.oneof_decl.add(name=rule.removeprefix("oneof:"))
        field.oneof_index = 0


def _build(package: str, syntax: str, schema: _Schema, module: str) -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(
        name=f"{package}.proto", package=package, syntax=syntax
    )
    for name, fields in schema.items():
        message = file.message_type.add(name=name)
        for field in fields:
            _add_field(message, package, *field.split())
    _pool.AddSerializedFile(file.SerializeToString())
    classes = {
        name: _message_class(_pool.FindMessageTypeByName(f"{package}.{name}")) for name in schema
    }
    for built in classes.values():
        built.__module__ = module  # where pickle looks for it
    return classes


def _message_class(descriptor: Any) -> Any:
    factories: Any = message_factory
    if hasattr(factories, "GetMessageClass"):
        return factories.GetMessageClass(descriptor)
    return factories.MessageFactory(_pool).GetPrototype(descriptor)  # before protobuf 4.22


_record = _build("aialgs.data", "proto2", _RECORD, "sparsewire.compat")
Record: Any = _record["Record"]
Value: Any = _record["Value"]
Float32Tensor: Any = _record["Float32Tensor"]
Float64Tensor: Any = _record["Float64Tensor"]
Int32Tensor: Any = _record["Int32Tensor"]
Bytes: Any = _record["Bytes"]

_example = _build("tensorflow", "proto3", _EXAMPLE, "sparsewire.tfrecord")
Example: Any = _example["Example"]
SequenceExample: Any = _example["SequenceExample"]
Features: Any = _example["Features"]
Feature: Any = _example["Feature"]
FeatureLists: Any = _example["FeatureLists"]
FeatureList: Any = _example["FeatureList"]
BytesList: Any = _example["BytesList"]
FloatList: Any = _example["FloatList"]
Int64List: Any = _example["Int64List"]
