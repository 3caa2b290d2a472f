"""The standard learning tasks: their observations, their models and their schedules."""
