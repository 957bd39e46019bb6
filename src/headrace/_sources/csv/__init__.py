"""CSV and TSV files, as spreadsheets and programs save them. All but a `metadata.csv` need pyarrow."""
