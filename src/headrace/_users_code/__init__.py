"""Runs users' code as DataLoader does: one call at a time, in order, and with draws that a seed repeats."""
