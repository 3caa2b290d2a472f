"""Functions that build a `Model` from other models."""
