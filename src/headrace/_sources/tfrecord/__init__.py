"""TFRecord files: `index` finds the records, `inference` their schema, and `examples` their values."""
