"""Drawing responses from a model, on recorded trials or in a task."""
