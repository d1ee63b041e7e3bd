"""Batched replies and chat."""
