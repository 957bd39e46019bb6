"""Races loaders side by side, for `headrace bench` and for the scripts in benchmarks/."""
