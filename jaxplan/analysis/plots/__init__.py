"""Plots on Matplotlib axes, and the figures composed of them."""
