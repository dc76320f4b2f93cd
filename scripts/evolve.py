"""The same as `mousehive evolve`."""

import sys

from mousehive.cli import main

main(["evolve", *sys.argv[1:]])
