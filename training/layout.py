"""The observations of SONIC's default release, which the starter shares: names, order and modes."""

import math

from sonic_ros.arrays import Floats
from sonic_ros.policy.releases import build_observation_config
from sonic_ros.policy.terms import TOKEN_TERM_NAME, parse_term
from training import tokens

Layout = dict[str, tuple[int, ...]]  # each term's shape, in order


def _get_term_shape(name: str) -> tuple[int, ...]:
    if name == TOKEN_TERM_NAME:
        return (tokens.TOKEN_SIZE,)
    term = parse_term(name)
    return (term.frame_count, *term.family.shape) if term.frame_count > 1 else term.family.shape


OBSERVATION_CONFIG = build_observation_config("sonic")
DECODER_LAYOUT: Layout = {
    entry["name"]: _get_term_shape(entry["name"]) for entry in OBSERVATION_CONFIG["observations"]
}
ENCODER_LAYOUT: Layout = {
    entry["name"]: _get_term_shape(entry["name"])
    for entry in OBSERVATION_CONFIG["encoder"]["encoder_observations"]
}


def compute_size(layout: Layout) -> int:
    """Return the total number of values in the terms of `layout`."""
    return sum(math.prod(shape) for shape in layout.values())


def split_observation(observation: Floats, layout: Layout) -> dict[str, Floats]:
    """Split `observation`, of shape (N, size), into an array of shape (N, *shape) for each term."""
    terms = {}
    start = 0
    for name, shape in layout.items():
        end = start + math.prod(shape)
        terms[name] = observation[:, start:end].reshape(-1, *shape)
        start = end
    return terms
