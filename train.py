"""The same as `pathmlm train`."""

import sys

from pathmlm.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
