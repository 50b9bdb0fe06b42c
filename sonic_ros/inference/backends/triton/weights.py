"""Loads the perceptron of each mode of a network, through the cache."""

from pathlib import Path

import numpy as np

from sonic_ros.inference import cache, transforms
from sonic_ros.inference.network import BackendUnavailableError, Mode, Network
from sonic_ros.inference.transforms.derived import get_pruned_graphs
from sonic_ros.inference.transforms.perceptron import DenseLayer, Perceptron

_REASON_FILENAME = "rejection_reason.txt"


def load_perceptrons(network: Network) -> dict[Mode, Perceptron]:
    """Return the perceptron that `network` computes in each mode, with memory-mapped weights.

    Raises:
        BackendUnavailableError: In some mode, the pruned graph is not a perceptron.
    """

    def write_perceptrons(directory: Path) -> None:
        from sonic_ros.inference.transforms import recognition  # imports onnx, which is slow

        graph_paths = get_pruned_graphs(network) or dict.fromkeys(network.modes, network.path)
        try:
            for mode, path in graph_paths.items():
                _write_perceptron(recognition.recognise_perceptron(path), directory / f"mode_{mode}")
        except recognition.UnsupportedGraphError as error:
            (directory / _REASON_FILENAME).write_text(str(error))

    # A rejection is cached too, so the key includes the code that decides it.
    source_digest = cache.compute_digest(
        [Path(__file__), Path(transforms.__file__).with_name("recognition.py")]
    )
    key = (network.digest, network.modes, source_digest)
    directory = cache.get_or_build_entry("perceptrons", key, write_perceptrons)
    if (directory / _REASON_FILENAME).exists():
        reason = f"{network.path.name} is not supported: {(directory / _REASON_FILENAME).read_text()}"
        hint = "Its kernels run only SONIC's architecture: dense layers with SiLU, then optionally FSQ."
        raise BackendUnavailableError("triton", reason, hint)
    return {mode: _read_perceptron(directory / f"mode_{mode}") for mode in network.modes}


def _write_perceptron(perceptron: Perceptron, directory: Path) -> None:
    directory.mkdir()
    np.save(directory / "input_indices.npy", perceptron.input_indices)
    if perceptron.quantiser is not None:
        np.save(directory / "quantiser.npy", perceptron.quantiser)
    for index, layer in enumerate(perceptron.layers):
        np.save(directory / f"weights_{index}.npy", np.ascontiguousarray(layer.weights))
        np.save(directory / f"biases_{index}.npy", layer.biases)


def _read_perceptron(directory: Path) -> Perceptron:
    arrays = {path.stem: np.load(path, mmap_mode="r") for path in directory.iterdir()}
    layer_count = sum(name.startswith("weights_") for name in arrays)
    layers = [
        DenseLayer(arrays[f"weights_{index}"], arrays[f"biases_{index}"]) for index in range(layer_count)
    ]
    return Perceptron(arrays["input_indices"], layers, arrays.get("quantiser"))
