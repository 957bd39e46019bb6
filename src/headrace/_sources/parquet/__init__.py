"""Parquet files. Only this package imports pyarrow."""
