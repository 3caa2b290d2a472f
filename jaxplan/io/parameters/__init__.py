"""Reading and writing the planner's parameters."""
