"""Reading and writing users' files, and run directories."""
