"""Devices, batching, compiler options, random keys, executors and atomic file writes."""
