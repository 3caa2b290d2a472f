"""The groups of options that several commands share."""
