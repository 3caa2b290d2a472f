"""Reading the choices made in learning tasks."""
