"""Builds the `starter` model: `python -m training.train`, then `python -m training.export`."""

import os

# Training runs its own threads, with which BLAS threads would contend. BLAS reads this on numpy's import.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
