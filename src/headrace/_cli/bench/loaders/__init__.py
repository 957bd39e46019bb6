"""A module for each library, imported only in the process that runs it.

Each has `batches(work, **options)`: dicts of columns without end, or the first samples if `work.is_check`.
"""
