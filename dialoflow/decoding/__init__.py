"""What only makes `generate` faster."""
