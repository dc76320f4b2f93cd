"""The same as `mousehive convert`."""

import sys

from mousehive.cli import main

main(["convert", *sys.argv[1:]])
