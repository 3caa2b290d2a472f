"""Reading and writing four-in-a-row moves."""
