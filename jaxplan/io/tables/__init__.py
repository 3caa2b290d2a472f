"""Parsing text files, workbooks and data frames into cells, and writing tables."""
