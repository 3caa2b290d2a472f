"""A differentiable network that approximates the planner's move probabilities, for fitting."""
