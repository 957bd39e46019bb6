"""`Dataset.preview`: a contact sheet of what a chain delivers."""
