import sys

from dialoflow_cli.main import main

sys.exit(main())
