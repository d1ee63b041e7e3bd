"""Files to dialogues to batches."""
