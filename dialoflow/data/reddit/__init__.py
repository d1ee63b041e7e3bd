"""Pushshift comment dumps to dialogues."""
