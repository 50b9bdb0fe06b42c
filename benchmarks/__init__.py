"""Speed and reaction times, each with its baseline from the same run. See docs/performance.md."""

import sys
from pathlib import Path

# The benchmarks reuse the test harness.
sys.path.append(str(Path(__file__).resolve().parents[1] / "test"))
