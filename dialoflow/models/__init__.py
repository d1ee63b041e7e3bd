"""Loading checkpoints, and the Flow head on other backbones."""
