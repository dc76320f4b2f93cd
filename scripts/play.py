"""The same as `mousehive play`."""

import sys

from mousehive.cli import main

main(["play", *sys.argv[1:]])
