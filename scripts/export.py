"""The same as `mousehive export`."""

import sys

from mousehive.cli import main

main(["export", *sys.argv[1:]])
