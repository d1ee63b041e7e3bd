"""The Flow score, its baselines, statistics and calibration."""
