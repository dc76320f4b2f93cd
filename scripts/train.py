"""The same as `mousehive train`."""

import sys

from mousehive.cli import main

main(["train", *sys.argv[1:]])
