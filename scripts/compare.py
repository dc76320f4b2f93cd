"""The same as `mousehive compare`."""

import sys

from mousehive.cli import main

main(["compare", *sys.argv[1:]])
