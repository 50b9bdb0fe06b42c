"""Cached, transformed copies of a network's graph."""

from pathlib import Path

from sonic_ros.inference import cache
from sonic_ros.inference.network import Mode, Network, compute_model_digest


def get_pruned_graphs(network: Network) -> dict[Mode, Path] | None:
    """Return the ONNX file to run in each mode, or None if no mode can be pruned."""
    modes = [mode for mode in network.modes if mode is not None]
    if not modes:
        return None

    def write_graphs(directory: Path) -> None:
        from sonic_ros.inference.transforms.index_folding import fold_index_chains
        from sonic_ros.inference.transforms.pruning import prune_by_mode

        for mode, model in prune_by_mode(network, modes):
            final_model = fold_index_chains(model) if network.is_small else model
            (directory / f"mode_{mode}.onnx").write_bytes(final_model.SerializeToString())

    directory = cache.get_or_build_entry("pruned", (network.digest, modes, network.is_small), write_graphs)
    graph_paths: dict[Mode, Path] = {mode: directory / f"mode_{mode}.onnx" for mode in modes}
    if not any(path.exists() for path in graph_paths.values()):
        return None
    return {mode: path if path.exists() else network.path for mode, path in graph_paths.items()}


def get_folded_graph(network: Network) -> Path | None:
    """Return a copy of a small graph with its index chains folded, or None if that removes no node."""
    if not network.is_small:
        return None

    def write_graph(directory: Path) -> None:
        from sonic_ros.inference.transforms.index_folding import fold_index_chains
        from sonic_ros.inference.transforms.structure import get_subgraphs, load_model

        model = load_model(network.path)
        node_count = len(model.graph.node)
        if not get_subgraphs(model.graph):  # their inputs are implicit, and would be removed as unused
            folded_model = fold_index_chains(model)
            if len(folded_model.graph.node) < node_count:
                (directory / "model.onnx").write_bytes(folded_model.SerializeToString())

    path = cache.get_or_build_entry("folded", [network.digest], write_graph) / "model.onnx"
    return path if path.exists() else None


def get_fp16_graph(path: Path) -> Path:
    """Return a copy of an ONNX file whose dense layers compute in float16."""

    def write_graph(directory: Path) -> None:
        from sonic_ros.inference.transforms.fp16 import convert_to_fp16

        (directory / "model.onnx").write_bytes(convert_to_fp16(path).SerializeToString())

    return cache.get_or_build_entry("fp16", [compute_model_digest(path)], write_graph) / "model.onnx"
