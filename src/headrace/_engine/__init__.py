"""Runs a plan: threads, memory, errors and the position. Operators contain none of that."""
