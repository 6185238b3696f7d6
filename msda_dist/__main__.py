"""`python -m msda_dist`: the `msda` command, in the form that torchrun takes."""

import sys

from msda_dist.cli import main

if __name__ == "__main__":
    sys.exit(main())
