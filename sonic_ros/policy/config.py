"""`observation_config.yaml`: the terms of each network's input, in order."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from sonic_ros.errors import InputError, format_suggestion
from sonic_ros.files import read_yaml
from sonic_ros.policy.family import Family, Term
from sonic_ros.policy.issues import ModelIssue, append_errors
from sonic_ros.policy.terms import TOKEN_TERM_NAME, expand_training_name, parse_term
from sonic_ros.policy.yaml_keys import KeySchema, find_ignored_keys

_TERM_SCHEMA: KeySchema = dict.fromkeys(("name", "enabled"))
_SCHEMA: KeySchema = {
    "observations": _TERM_SCHEMA,
    "encoder": {
        "dimension": None,
        "use_fp16": None,
        "encoder_observations": _TERM_SCHEMA,
        "encoder_modes": dict.fromkeys(("name", "mode_id", "required_observations")),
    },
}
_TYPE_DESCRIPTIONS = {
    bool: "true or false",
    int: "an integer",
    str: "a string",
    list: "a list",
    dict: "a mapping",
}


class EncoderMode(NamedTuple):
    """One input modality of the encoder.

    Attributes:
        term_names: The encoder terms that are computed in this mode. The others stay zero.
    """

    name: str
    term_names: frozenset[str]


@dataclass(frozen=True)
class ObservationConfig:
    """The input layouts of a model's networks.

    Attributes:
        path: The file that it was read from.
        decoder_terms: In the order of the decoder's input.
        encoder_terms: In the order of the encoder's input. Empty if there is no encoder.
        modes: The encoder modes by ID.
        encoder_fp16: The config's `use_fp16`.
        issues: The keys that were ignored.
    """

    path: Path
    decoder_terms: tuple[Term, ...]
    encoder_terms: tuple[Term, ...] = ()
    modes: dict[int, EncoderMode] = field(default_factory=dict)
    encoder_fp16: bool = False
    issues: tuple[ModelIssue, ...] = ()

    @cached_property  # read on every tick
    def token_slice(self) -> slice:
        """The token's slice of the decoder input; empty if the decoder takes no token."""
        for term, term_slice in iter_term_slices(self.decoder_terms):
            if term.name == TOKEN_TERM_NAME:
                return term_slice
        return slice(0, 0)

    def get_active_terms(self, mode: int | None) -> list[Term]:
        """Return the terms of a tick in the encoder mode `mode`. None means a tick without the encoder."""
        required_names = self.modes[mode].term_names if mode in self.modes else ()
        return [*self.decoder_terms, *(term for term in self.encoder_terms if term.name in required_names)]


def iter_term_slices(terms: tuple[Term, ...]) -> Iterator[tuple[Term, slice]]:
    """Yield each term with its slice of the network input."""
    offset = 0
    for term in terms:
        yield term, slice(offset, offset + term.size)
        offset += term.size


def format_layout_table(terms: tuple[Term, ...]) -> str:
    """Return a text table of each term's offset, size and name."""
    rows = [
        f"  {term_slice.start:>6} {term.size:>5}  {term.name}" for term, term_slice in iter_term_slices(terms)
    ]
    return "\n".join([f"  {'offset':>6} {'size':>5}  term", *rows])


def _get_typed_value(section: Any, key: str, expected_type: type, default: Any = None) -> Any:
    value = section.get(key, default) if isinstance(section, dict) else None
    if type(value) is not expected_type:
        is_unnamed = not section or (isinstance(section, dict) and "name" not in section)
        section_label = "it" if is_unnamed else f"{section!r:.100}"
        raise InputError(
            f"{section_label} needs `{key}:` with {_TYPE_DESCRIPTIONS[expected_type]}. "
            "Compare it with the model's own config."
        )
    return value


def _parse_enabled_flags(section: Any, key: str) -> dict[str, bool]:
    """Return each term name under `key`, and whether it is enabled."""
    enabled_flags: dict[str, bool] = {}
    for entry in _get_typed_value(section, key, list):
        is_enabled = _get_typed_value(entry, "enabled", bool)
        for name in expand_training_name(_get_typed_value(entry, "name", str)):
            if is_enabled and enabled_flags.pop(name, False):
                raise InputError(f"{name} is enabled twice under `{key}`. Remove one.")
            enabled_flags.setdefault(name, is_enabled)
    return enabled_flags


def _parse_modes(encoder_section: dict[str, Any], enabled_flags: dict[str, bool]) -> dict[int, EncoderMode]:
    if not encoder_section.get("encoder_modes"):
        return {0: EncoderMode("default", frozenset(enabled_flags))}
    modes: dict[int, EncoderMode] = {}
    for entry in _get_typed_value(encoder_section, "encoder_modes", list):
        mode_name = _get_typed_value(entry, "name", str)
        listed_names = _get_typed_value(entry, "required_observations", list)
        required_names = [name for item in listed_names for name in expand_training_name(str(item))]
        for name in required_names:
            if name not in enabled_flags:
                raise InputError(
                    f"mode {mode_name} requires {name}, which is not under `encoder_observations`. "
                    f"{format_suggestion(name, enabled_flags)}"
                )
        mode_id = _get_typed_value(entry, "mode_id", int)
        if mode_id in modes:
            raise InputError(
                f"the modes {modes[mode_id].name} and {mode_name} both have `mode_id` {mode_id}. Renumber one."
            )
        modes[mode_id] = EncoderMode(mode_name, frozenset(required_names))
    return modes


def _parse_config(path: Path, document: Any, with_encoder: bool) -> ObservationConfig:
    decoder_flags = _parse_enabled_flags(document, "observations")
    decoder_names = [name for name, is_enabled in decoder_flags.items() if is_enabled]
    if TOKEN_TERM_NAME not in decoder_names:
        return ObservationConfig(path, tuple(map(parse_term, decoder_names)))
    encoder_section = _get_typed_value(document, "encoder", dict)
    token_size = _get_typed_value(encoder_section, "dimension", int)
    if token_size < 1:
        raise InputError(
            f"{TOKEN_TERM_NAME} is enabled, but `dimension` is {token_size}. Set it to the token's size."
        )
    # It has nothing to read, since the engine writes the token in place.
    token_term = Term(TOKEN_TERM_NAME, Family((token_size,), lambda *_: (), limits_stream_playback=False))
    decoder_terms = tuple(
        token_term if name == TOKEN_TERM_NAME else parse_term(name) for name in decoder_names
    )
    if not with_encoder:
        return ObservationConfig(path, decoder_terms)
    encoder_flags = _parse_enabled_flags(encoder_section, "encoder_observations")
    return ObservationConfig(
        path,
        decoder_terms,
        encoder_terms=tuple(parse_term(name) for name, is_enabled in encoder_flags.items() if is_enabled),
        modes=_parse_modes(encoder_section, encoder_flags),
        encoder_fp16=_get_typed_value(encoder_section, "use_fp16", bool, False),
    )


def read_observation_config(path: Path, *, with_encoder: bool = True) -> ObservationConfig:
    """Read and validate an observation config.

    Args:
        path: The YAML file.
        with_encoder: If False, ignore the encoder's terms and modes.

    Raises:
        InputError: The file is missing or invalid.
    """
    document = read_yaml(
        path, "the observation config", "Put it beside the networks, or specify it with --obs-config."
    )
    issues = find_ignored_keys(path, _SCHEMA)
    try:
        return replace(_parse_config(path, document, with_encoder), issues=issues)
    except InputError as error:
        raise InputError(append_errors(f"{path}: {error}", issues)) from None
