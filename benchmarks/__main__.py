"""`python -m benchmarks [NAME ...]` prints one table. Run it on an idle machine."""

import argparse
import subprocess
import sys

DEFAULT_BENCHMARKS = ("tick", "planner", "gpu", "graph", "sensors", "streams", "offline")
OPTIONAL_BENCHMARKS = (
    "reactions",
    "survival",
    "oversize",
    "split",
    "soak",
    "evaluation",
    "viewer",
    "scenes",
    "recording",
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "names",
    nargs="*",
    help=f"any of {', '.join(DEFAULT_BENCHMARKS)} (the default), {', '.join(OPTIONAL_BENCHMARKS)}",
)
names = parser.parse_args().names or DEFAULT_BENCHMARKS
print("| Measurement | Result | Baseline or note |\n|---|---|---|", flush=True)
sys.exit(max(subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode for name in names))
