"""Checks that the task, as it was read, is consistent with the rest of the table."""
