"""The `leakgauge` command in a forked process. The fixture `start` sets the names in capitals."""

import os
import sys

from leakgauge.cli import main

given = globals()
os.environ.update(given["ENVIRONMENT"])
log = os.open(given["LOG"], os.O_WRONLY | os.O_APPEND)
os.dup2(log, 1)
os.dup2(log, 2)
sys.argv = ["leakgauge", *given["ARGUMENTS"]]
main()
