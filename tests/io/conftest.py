"""Fixtures for the tests of readers and writers."""

import pytest


@pytest.fixture
def temporary_working_directory(tmp_path, monkeypatch):
    """Changes to `tmp_path`, so that commands and their messages have short relative paths."""
    monkeypatch.chdir(tmp_path)
