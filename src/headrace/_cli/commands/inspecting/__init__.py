"""The steps of `headrace inspect`."""
