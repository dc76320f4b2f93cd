"""The same as `mousehive explain`."""

import sys

from mousehive.cli import main

main(["explain", *sys.argv[1:]])
