"""Exact log likelihoods, and unbiased estimates for models that can only be simulated."""
