"""The converter of the authors' checkpoints, and model cards."""
