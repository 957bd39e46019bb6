"""The functions that start a chain."""
