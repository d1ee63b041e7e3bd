"""Metrics of replies against references."""
