"""ArrayRecord files, which the package array_record reads."""
