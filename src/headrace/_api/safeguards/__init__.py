"""The checks of a user's loader, which act when an iteration begins, commits and ends."""
