"""Records that hold protobuf messages of any type."""
