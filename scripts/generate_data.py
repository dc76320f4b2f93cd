"""The same as `mousehive generate-data`."""

import sys

from mousehive.cli import main

main(["generate-data", *sys.argv[1:]])
