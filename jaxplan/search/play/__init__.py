"""Playing four-in-a-row: single moves, games, tournaments and their records."""
