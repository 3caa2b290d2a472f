"""The types that all model families share: models, parameters, trials and tasks."""
