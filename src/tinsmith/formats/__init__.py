"""Stored formats. Each has a version, and a frozen fixture among the tests."""
