"""Devices, precision, processes and safe output files. Nothing here knows of dialogues."""
