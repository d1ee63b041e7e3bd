"""The same as `dialoflow train`, as a script for `accelerate launch` and `torchrun`."""

import sys

from dialoflow_cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
