"""Writing a dataset as TFRecord shards."""
