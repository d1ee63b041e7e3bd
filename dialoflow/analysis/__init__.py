"""From results to answers: compare, correlate and calibrate. Nothing here imports torch."""
