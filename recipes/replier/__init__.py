"""The recipe of the reply model that ships with the package."""
