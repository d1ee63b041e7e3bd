import sys

from dialoflow_cli.main import program

sys.exit(program())
