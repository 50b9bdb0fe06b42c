"""Small graphs for the tests, and reference outputs that are independent of the engines."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

from sonic_ros.files import get_cache_directory
from sonic_ros.inference import generate, sessions
from sonic_ros.inference.backends import loader

ROOT = Path(__file__).parents[2]
STARTER_DIRECTORY = ROOT / "sonic_ros" / "starter"
ROLES = ("encoder", "decoder")
TOKEN_SLICE = slice(0, 64)
MODES = (0, 1, 2)
# Just large enough for the tuned CPU path. 130 is not a multiple of the kernel's row count or the SIMD width.
SMALL_LAYOUT = replace(generate.LAYOUTS["sonic"], encoder_widths=(192, 32), decoder_widths=(288, 130))
PLANNER_PROBES = [{"context": np.full((4, 3), 0.5 + mode), "mode": mode} for mode in range(3)]


def build_small_model(role, seed=0, layout=SMALL_LAYOUT, **options):
    build_model = generate.build_encoder if role == "encoder" else generate.build_decoder
    return build_model(layout, np.random.default_rng(seed), **options)


def save_model(model, path, **save_options):
    onnx.save(model, path, **save_options)
    return path


def write_graph(graph_text, path):
    """Save a graph given in ONNX's textual syntax."""
    return save_model(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph_text}'), path)


def write_planner(path):
    """Save a graph with the input and output dtypes of SONIC's planner, and a dynamic batch axis."""
    return write_graph(
        """
        planner (float[N, 4, 3] context, int64[1] mode) => (float[N, 4, K] qpos, int32[1] frames)
        <float[3] speeds = {0.0, 0.4, 1.5}, int64[1] base = {36},
         float[3, 3] mix = {1, 2, 0, 0, 1, 3, 1, 0, 1}>
        {
            speed = Gather(speeds, mode)
            mixed = MatMul(context, mix)
            qpos = Add(mixed, speed)
            count = Add(base, mode)
            frames = Cast<to = 6>(count)
        }""",
        path,
    )


def get_model_paths(directory):
    return directory / "model_encoder.onnx", directory / "model_decoder.onnx"


def get_shared_data_path(relative_path):
    path = ROOT.parent / "shared" / "data" / relative_path
    if not path.exists():
        pytest.skip(f"../shared/data/{relative_path} is absent")
    return path


def list_cache_entries(entry_type="*"):
    return sorted(
        path for path in (get_cache_directory() / "engines").glob(f"{entry_type}-*") if path.is_dir()
    )


def open_policy(model_paths, **options):
    return loader.open_policy(*model_paths, **{"token_slice": TOKEN_SLICE, "modes": MODES, **options})


def parse_optimisations(description):
    """Return the optimisations in use. The description also names those that failed the self-check."""
    accepted_parts = [part for part in description.split("; ") if "(self-check error" in part]
    return {name for name in ("pruned", "int16") if any(name in part for part in accepted_parts)}


def load_reference(path):
    """Return a default ONNX Runtime session, as a function from one flat array to another."""
    session = sessions.onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {session.get_inputs()[0].name: x[None]})[0].ravel()


def assert_matches_reference(
    engine, model_paths, *, modes=MODES, token_slice=TOKEN_SLICE, tick_count=6, atol=1e-3, max_off_by_one=0
):
    """Run ticks on random inputs, cycling the mode. `max_off_by_one` token values may differ by one level."""
    run_encoder, run_decoder = map(load_reference, model_paths)
    rng = np.random.default_rng(99)
    for tick in range(tick_count):
        encoder_input = rng.standard_normal(engine.encoder_input.size, np.float32)
        decoder_input = rng.standard_normal(engine.decoder_input.size, np.float32)
        encoder_input[0] = modes[tick % len(modes)]
        engine.encoder_input[:] = encoder_input
        engine.decoder_input[:] = decoder_input
        engine.encode()
        engine.decode()
        token_error = np.abs(engine.token - run_encoder(encoder_input))
        assert np.count_nonzero(token_error) <= max_off_by_one
        assert token_error.max() < 0.063
        decoder_input[token_slice] = engine.token
        np.testing.assert_allclose(engine.action, run_decoder(decoder_input), rtol=0, atol=atol)
