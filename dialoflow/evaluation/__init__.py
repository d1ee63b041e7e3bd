"""Reply metrics, the study sheet and the paper's experiments."""
