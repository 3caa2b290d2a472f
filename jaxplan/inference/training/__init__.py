"""Minibatch training of networks, with checkpoints."""
