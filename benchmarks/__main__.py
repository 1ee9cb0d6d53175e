"""`python -m benchmarks [NAME...]`: run benchmarks on an otherwise idle machine. Exits 1 if a target is missed."""

import sys
from importlib import import_module

from benchmarks import harness

SPEED = ("speed", "installing", "mock_speed", "import_speed", "notebook_speed")

for name in sys.argv[1:] or SPEED:
    print(f"\n== {name}", flush=True)
    import_module(f"benchmarks.{name}").main()
sys.exit(1 if harness.missed else 0)
