"""The same as `mousehive ui`."""

import sys

from mousehive.cli import main

main(["ui", *sys.argv[1:]])
