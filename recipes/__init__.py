"""Recipes: YAML settings of `dialoflow train`, and the programs that rebuild the shipped weights."""
