"""``python -m gpugbdt`` is the command ``gpugbdt``."""

import sys

from .cli import main

if __name__ == "__main__":
    sys.exit(main())
