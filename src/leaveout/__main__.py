"""`python -m leaveout`."""

import sys

from leaveout._cli import main

if __name__ == "__main__":
    sys.exit(main())
