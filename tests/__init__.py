from pathlib import Path

TESTS_DIRECTORY = Path(__file__).parent
