"""Measures tinsmith beside other engines. See README.md in this folder."""
