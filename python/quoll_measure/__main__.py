import sys

from quoll_measure.cli import main

if __name__ == "__main__":  # evalplus's worker processes import this file again on macOS
    sys.exit(main())
