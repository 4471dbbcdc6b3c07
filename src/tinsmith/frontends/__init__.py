"""Importers: other people's model formats as graphs."""
