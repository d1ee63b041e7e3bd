"""Rebuilds the scorer that ships with the package."""
