"""Parquet files, and the handling of Arrow's arrays that other tables share. It needs pyarrow."""
