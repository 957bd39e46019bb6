"""The ops that `headrace.transforms` offers, and the roles of columns."""
