"""The same as `mousehive rollout`."""

import sys

from mousehive.cli import main

main(["rollout", *sys.argv[1:]])
