"""Finding the mechanisms that a model lacks, by comparison with a network."""
