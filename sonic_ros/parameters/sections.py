"""Reads the sections of a ROS parameter file with rcl's parser.

The file is checked first, because rcl has no size limits and does not explain syntax errors. Aliases, merge keys
and empty mappings are valid YAML that rcl rejects or misreads, so a file that has them is expanded for it.
"""

import tempfile
from pathlib import Path
from typing import Any

import yaml

from sonic_ros.errors import InputError
from sonic_ros.files import require_file

MAX_FILE_SIZE = 4 * 2**20  # bytes
MAX_ELEMENT_COUNT = 50_000  # keys, values and collections, after alias expansion
MAX_DEPTH = 32
_MERGE_TAG = "tag:yaml.org,2002:merge"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # libyaml, as in rcl
_LAYOUT_HINT = (
    "Put each `name: value` under a node name such as `/**:` and then `ros__parameters:`, "
    "as in the package's config/sonic.yaml."
)

_Pair = tuple[yaml.Node, yaml.Node]


def _read_bytes(path: Path) -> bytes:
    hint = "Copy the package's config/sonic.yaml and edit that."
    try:
        if path.exists() and not path.is_file():  # opening a pipe would block
            raise InputError(f"{path}: the parameter file is a directory, pipe or device. {hint}")
        with require_file(path, "the parameter file", hint).open("rb") as file:
            content = file.read(MAX_FILE_SIZE + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read the parameter file ({error.strerror}). {hint}") from None
    if len(content) > MAX_FILE_SIZE:
        raise InputError(f"{path}: a parameter file may have at most {MAX_FILE_SIZE // 2**20} MiB. {hint}")
    return content


def _check_limits(line_index: int, depth: int, element_count: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(
            f"line {line_index + 1} is nested more than {MAX_DEPTH} levels deep, or has a recursive alias"
        )
    if element_count > MAX_ELEMENT_COUNT:
        raise ValueError(f"it has more than {MAX_ELEMENT_COUNT} keys and values, counting each alias in full")


def _compose_documents(content: bytes) -> list[yaml.Node]:
    depth = 0
    # The composer is recursive, so the event stream is checked before it runs.
    for index, event in enumerate(yaml.parse(content, _LOADER)):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        _check_limits(event.start_mark.line if event.start_mark else 0, depth, index)
    return [document for document in yaml.compose_all(content, _LOADER) if document.value]


class _AliasExpander:
    """Copies a YAML node graph without aliases, merge keys and empty mappings. Repeated keys are kept."""

    def __init__(self) -> None:
        self.has_changes = False
        self._visited_nodes: set[yaml.Node] = set()
        self._element_count = 0
        self._character_count = 0

    def expand_node(self, node: yaml.Node, depth: int = 0) -> yaml.Node:
        line_index = node.start_mark.line
        self._element_count += 1
        _check_limits(line_index, depth, self._element_count)
        self.has_changes |= node in self._visited_nodes
        self._visited_nodes.add(node)
        if isinstance(node, yaml.MappingNode):
            return yaml.MappingNode(node.tag, self._expand_pairs(node, depth + 1))
        if isinstance(node, yaml.SequenceNode):
            items = [self.expand_node(item, depth + 1) for item in node.value]
            if not all(isinstance(item, yaml.ScalarNode) for item in items):
                raise ValueError(f"the list at line {line_index + 1} contains a list or a mapping")
            return yaml.SequenceNode(node.tag, items)
        assert isinstance(node, yaml.ScalarNode)
        self._character_count += len(node.value)
        if self._character_count > MAX_FILE_SIZE:
            raise ValueError(f"its aliases expand to more than {MAX_FILE_SIZE // 2**20} MiB")
        return yaml.ScalarNode(node.tag, node.value, style=node.style)

    def _expand_pairs(self, mapping: yaml.MappingNode, depth: int) -> list[_Pair]:
        pairs: list[_Pair] = []
        merge_sources: list[yaml.Node] = []
        for key, value in mapping.value:
            line_number = key.start_mark.line + 1
            if not (isinstance(key, yaml.ScalarNode) and key.value.isprintable()):
                raise ValueError(f"the key at line {line_number} is not a name")
            if key.tag == _MERGE_TAG:
                self.has_changes = True
                merge_sources += value.value if isinstance(value, yaml.SequenceNode) else [value]
            elif key.value.startswith("ros__parameters") and not isinstance(value, yaml.MappingNode):
                raise ValueError(
                    f"`ros__parameters` at line {line_number} has no parameters indented below it"
                )
            else:
                pairs.append((self.expand_node(key, depth), self.expand_node(value, depth)))
        for source in merge_sources:
            if not isinstance(source, yaml.MappingNode):
                raise ValueError(f"`<<` refers to line {source.start_mark.line + 1}, which is not a mapping")
            existing_keys = {key.value for key, _ in pairs}
            merged_pairs = self.expand_node(source, depth).value
            pairs = [(key, value) for key, value in merged_pairs if key.value not in existing_keys] + pairs
        nonempty_pairs = [
            (key, value) for key, value in pairs if value.value or not isinstance(value, yaml.MappingNode)
        ]
        self.has_changes |= len(nonempty_pairs) < len(pairs)
        return nonempty_pairs


def _parse_content(path: Path, content: bytes) -> dict[str, dict[str, Any]]:
    from sonic_ros.parameters.rcl_parser import parse_parameter_file  # the core does not depend on ROS

    expander = _AliasExpander()
    documents = [expander.expand_node(document) for document in _compose_documents(content)]
    if not all(isinstance(document, yaml.MappingNode) for document in documents):
        raise ValueError("its top level is not a mapping of node names")
    if not expander.has_changes:
        return parse_parameter_file(path)
    with tempfile.NamedTemporaryFile() as file:
        yaml.serialize_all([document for document in documents if document.value], file, encoding="utf-8")
        file.flush()
        try:
            return parse_parameter_file(Path(file.name))
        except ValueError as error:
            raise ValueError(f"{error} (counted without comments, and with aliases expanded)") from None


def read_sections(path: Path) -> dict[str, dict[str, Any]]:
    """Return a file's values by section name and parameter name, in the order that ROS applies them."""
    try:
        return _parse_content(path, _read_bytes(path))
    except yaml.reader.ReaderError as error:
        raise InputError(
            f"{path}: the parameter file is not UTF-8 text ({error.reason}, at byte {error.position}). "
            "Save it as UTF-8."
        ) from None
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise InputError(
            f"{path}: the parameter file is not valid YAML: {cause}. Correct that line, and indent with spaces."
        ) from None
    except ValueError as error:
        raise InputError(f"{path}: not a valid ROS parameter file: {error}. {_LAYOUT_HINT}") from None
