"""RecordIO-protobuf and TFRecord: a message for each row, in a frame."""
