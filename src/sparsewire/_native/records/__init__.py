"""RecordIO and TFRecord frames, and the protobuf messages in them."""
