"""Audit the scenarios whose numbers, or ranges of numbers, are given."""

import sys

from benchmarks.audit import run

spans = [[int(end) for end in argument.split("-")] for argument in sys.argv[1:]]
run(seed for span in spans for seed in range(span[0], span[-1] + 1))
