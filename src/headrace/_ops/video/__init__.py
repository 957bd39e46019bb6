"""`DecodeVideo`: which frames a clip takes, how to reach them, and how they enter a recipe."""
