"""`torchrun --nproc_per_node=N -m msda_dist.train [RECIPE] [key=value ...]`"""

import sys

from msda_dist.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
