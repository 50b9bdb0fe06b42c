"""Engines that run the ONNX networks.

`backends` imports `transforms`, and both import the modules directly in this package; never the reverse.
"""

import os

# ONNX Runtime reads this when it is imported, and every module that imports it is in this package.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
