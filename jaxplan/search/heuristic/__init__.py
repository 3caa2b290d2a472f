"""The planner's heuristic: the value of a board, and the gain of each move."""
