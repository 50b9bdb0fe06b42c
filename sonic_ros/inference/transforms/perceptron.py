"""The form of network that the kernels run."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sonic_ros.arrays import Tensor

MAX_LAYER_INPUT_SIZE = 16384  # a thread block holds at least one whole row of weights in registers


class DenseLayer(NamedTuple):
    """`weights @ x + biases`, with weights of shape (outputs, inputs)."""

    weights: Tensor
    biases: Tensor


@dataclass(frozen=True)
class Perceptron:
    """Dense layers with SiLU between them, and optionally finite scalar quantisation (FSQ) after the last.

    Attributes:
        input_indices: The element of the graph's flat input that each input of the first layer reads.
        layers: In execution order. The last layer's rows are in the order of the graph's flat output.
        quantiser: Shape (4, outputs): the rows shift, scale, offset and divisor of
            `round(tanh(x + shift) * scale - offset) / divisor`. None if the last layer is linear.
    """

    input_indices: NDArray[np.int64]
    layers: list[DenseLayer]
    quantiser: Tensor | None
