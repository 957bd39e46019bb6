"""One module per format. Each turns an array of record ids into columns."""
