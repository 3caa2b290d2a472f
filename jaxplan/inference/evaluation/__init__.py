"""Model comparison, model checks and recovery studies."""
