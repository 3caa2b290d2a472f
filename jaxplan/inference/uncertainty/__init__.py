"""Posterior intervals, samples and the effects of covariates."""
