"""Finds the keys of a YAML file that its reader ignores."""

import difflib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

import yaml

from sonic_ros.files import read_text
from sonic_ros.policy.issues import ModelIssue

# Each known key, with the schema of its mapping or of its list's items. None does not check the value.
KeySchema: TypeAlias = Mapping[str, "KeySchema | None"]
ANY_KEY = "*"  # in a schema, matches every key that is not listed
_MERGE_KEY = "<<"
_MIN_SIMILARITY = 0.75  # of a misspelled key to the known one, as difflib's ratio
_MAX_ISSUE_COUNT = 20


def _describe_unknown_key(location: str, key: str, schema: KeySchema, present_keys: set[str]) -> ModelIssue:
    message = f"{location}: the key `{key:.60}` is unknown, and is ignored."
    absent_keys = sorted(schema.keys() - present_keys)
    similar_keys = difflib.get_close_matches(key.lower(), absent_keys, n=1, cutoff=_MIN_SIMILARITY)
    if similar_keys:
        return ModelIssue(f"{message} Rename it to `{similar_keys[0]}`, or remove it.", is_error=True)
    return ModelIssue(f"{message} The known keys at this level are {', '.join(schema)}.")


def _check_node(path: Path, node: yaml.Node, schema: KeySchema | None) -> Iterator[ModelIssue]:
    if schema is None:
        return
    if isinstance(node, yaml.SequenceNode):
        for item_node in node.value:
            yield from _check_node(path, item_node, schema)
    elif isinstance(node, yaml.MappingNode):
        present_keys = {str(key_node.value) for key_node, _ in node.value}
        line_numbers: dict[str, int] = {}
        for key_node, value_node in node.value:
            key = str(key_node.value)
            line_number = key_node.start_mark.line + 1
            location = f"{path}, line {line_number}"
            if key == _MERGE_KEY:
                yield from _check_node(path, value_node, schema)
            elif key in schema or ANY_KEY in schema:
                if key in line_numbers:
                    yield ModelIssue(
                        f"{location}: the key `{key:.60}` is repeated, so its value in line {line_numbers[key]} "
                        "is ignored. Merge the two.",
                        is_error=True,
                    )
                line_numbers[key] = line_number
                yield from _check_node(path, value_node, schema.get(key, schema.get(ANY_KEY)))
            else:
                yield _describe_unknown_key(location, key, schema, present_keys)


def find_ignored_keys(path: Path, schema: KeySchema) -> tuple[ModelIssue, ...]:
    """Return an issue for each unknown or repeated key of a file that `read_yaml` has accepted.

    A repeated key is an error, and so is an unknown key that resembles an absent known one. Any other unknown key
    is a warning, since forks add their own.
    """
    root = yaml.compose(read_text(path, "the file", "Check the path."), yaml.SafeLoader)
    if root is None:
        return (ModelIssue(f"{path}: it is empty, so it has no effect. Export it again, or remove it."),)
    issues: dict[ModelIssue, None] = {}  # an ordered set, since an alias repeats its anchor's issues
    for issue in _check_node(path, root, schema):
        if len(issues) == _MAX_ISSUE_COUNT:
            message = f"{path}: it has more than {_MAX_ISSUE_COUNT} ignored keys; the rest were not checked."
            return (*issues, ModelIssue(message))
        issues[issue] = None
    return tuple(issues)
