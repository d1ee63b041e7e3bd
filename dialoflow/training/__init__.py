"""The trainer, its arguments, and the run behind `dialoflow train`."""
