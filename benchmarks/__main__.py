"""`python -m benchmarks [NAME...]`: run benchmarks on an otherwise idle machine. Exits 1 if a target is missed."""

import sys
from importlib import import_module

from benchmarks import harness

SPEED = ("speed", "mock_speed", "import_speed", "notebook_speed")

names, sys.argv = sys.argv[1:] or SPEED, sys.argv[:1]
failed = []
for name in names:
    print(f"\n== {name}", flush=True)
    if import_module(f"benchmarks.{name}").main():
        failed.append(name)
sys.exit(1 if harness.missed or failed else 0)
