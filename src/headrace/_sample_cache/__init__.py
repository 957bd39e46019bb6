"""What `Dataset.cache` keeps, and where. Nothing here knows a chain."""
