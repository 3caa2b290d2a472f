"""Behaviour other than moves that a fitted planner predicts, and measures of its play."""
