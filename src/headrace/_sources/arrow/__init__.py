"""Arrow's IPC files and streams, the folders of Hugging Face that hold them, and Arrow's tables in memory."""
