"""Turns a neural network into small, fast, dependency-free C."""
