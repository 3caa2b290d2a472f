"""Reading the files of the standard learning tasks."""
