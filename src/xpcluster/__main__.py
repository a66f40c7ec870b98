"""`python -m xpcluster` runs the command."""

import sys

from xpcluster._cli import main

if __name__ == "__main__":
    sys.exit(main())
