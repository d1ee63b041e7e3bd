"""The `dialoflow` command. Nothing here imports `dialoflow` before a command runs, so help is instant."""
