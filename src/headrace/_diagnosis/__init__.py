"""Who is waiting for whom: the report of a loader, its advice, and `diagnose`."""
