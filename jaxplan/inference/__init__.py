"""Simulation, likelihoods, fitting and evaluation for any `Model`, independent of its family."""
