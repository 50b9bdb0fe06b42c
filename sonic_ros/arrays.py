"""Array types. Computation uses float64; only tensors and serialized fields are float32."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Tensor = NDArray[np.float32]
Indices = NDArray[np.intp]
