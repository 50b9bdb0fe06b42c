"""The files of a scene, and the limits that are checked before MuJoCo expands it."""

import json
import math
import os
from html.parser import HTMLParser
from pathlib import Path

from sonic_ros.errors import InputError
from sonic_ros.files import MIB, require_file

MAX_XML_BYTES = 4 * MIB  # of all XML files together
MAX_ASSET_BYTES = 256 * MIB  # of all meshes, textures and height fields together
MAX_ELEMENT_COUNT = 20_000  # after `replicate`, `composite` and `flexcomp` are expanded
MAX_GRID_SIZE = 4096 * 4096  # samples of a generated texture or height field
_MAX_FILE_DEPTH = 20
_ROOT_TAGS = ("mujoco", "mujocoinclude")
_HINT = "Check the path and its permissions."


class _TagReader(HTMLParser):
    """Lists tags. An XML parser would reject files that MuJoCo reads, such as those with `--` in a comment.

    Attributes:
        tags: The name, attributes and line number of each tag. An end tag has None for its attributes.
    """

    def __init__(self, text: str) -> None:
        super().__init__()
        self.tags: list[tuple[str, dict[str, str] | None, int]] = []
        self.feed(text)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tags.append((tag, {name: value or "" for name, value in attrs}, self.getpos()[0]))

    def handle_endtag(self, tag: str) -> None:
        self.tags.append((tag, None, self.getpos()[0]))


def _multiply_counts(attributes: dict[str, str], *names: str) -> float:
    """Return the product of the integers in these attributes. MuJoCo reports any other value."""
    words = " ".join(attributes.get(name, "") for name in names).split()
    return math.prod(max(float(word), 1) for word in words if word.lstrip("+").isdecimal())


def _validate_attributes(location: str, attributes: dict[str, str]) -> None:
    for name, value in attributes.items():
        if "\ufffd" in value:
            raise InputError(f"{location}: {name} is not UTF-8 text. Save the file again as UTF-8.")
        if name != "name" and "nan" in (word.lstrip("+-") for word in value.lower().split()):
            raise InputError(f"{location}: {name} contains NaN; expected finite numbers.")
    if _multiply_counts(attributes, "nrow", "ncol", "width", "height") > MAX_GRID_SIZE:
        raise InputError(
            f"{location}: the resolution is over the limit of {MAX_GRID_SIZE} samples. Reduce it."
        )


class SceneSources:
    """The files of the scene whose main file is `path`.

    Attributes:
        xml_texts: The text of the main file, and of each file that it includes or attaches.
        transcoded_paths: Those of these files that are UTF-16 or UTF-32, which MuJoCo cannot read.
        asset_paths: The mesh, texture and height field files that exist, in the order of their elements.

    Raises:
        InputError: A file is unreadable or is not MJCF, or the scene exceeds a limit.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.xml_texts: dict[Path, str] = {}
        self.transcoded_paths: set[Path] = set()
        self._asset_references: list[tuple[Path, str]] = []  # the XML file's directory, and the file name
        self._asset_directories: list[str] = []
        self._element_count = 0.0
        self._xml_size = 0
        self._add_xml_file(path)
        self.asset_paths = self._find_assets()

    def _read_text(self, path: Path) -> str:
        content = require_file(path, "a scene's XML", _HINT, MAX_XML_BYTES).read_bytes()
        self._xml_size += len(content)
        if self._xml_size > MAX_XML_BYTES:
            raise InputError(
                f"{self.path}: with the files that it includes, it is over the limit of "
                f"{MAX_XML_BYTES // MIB} MiB of XML. Move meshes and height fields to asset files."
            )
        encoding = json.detect_encoding(content)
        if not encoding.startswith("utf-8"):
            self.transcoded_paths.add(path)
        self.xml_texts[path] = content.decode(encoding, errors="replace")
        return self.xml_texts[path]

    def _add_nested_file(self, location: str, filename: str, parents: tuple[Path, ...], count: float) -> None:
        candidates = [self.path.parent / filename, parents[-1].parent / filename]  # in MuJoCo's order
        path = next(filter(os.path.exists, candidates), None)
        if path is None:
            raise InputError(f"{location}: the file {candidates[0]} does not exist. Correct its path.")
        if len(parents) > _MAX_FILE_DEPTH or any(map(path.samefile, parents)):
            raise InputError(
                f"{location}: {path} includes itself, or is nested too deeply. Remove this element."
            )
        self._add_xml_file(path, parents, count)

    def _add_xml_file(self, path: Path, parents: tuple[Path, ...] = (), copy_count: float = 1) -> None:
        tags = _TagReader(self._read_text(path)).tags
        if not tags or tags[0][0] not in _ROOT_TAGS:
            found = f"<{tags[0][0]:.40}>" if tags else "no XML"
            raise InputError(f"{path}: it contains {found}; expected MJCF, whose root element is <mujoco>.")
        copy_counts = [copy_count]
        for tag, attributes, line_number in tags:
            if attributes is None:
                if tag == "replicate" and len(copy_counts) > 1:
                    copy_counts.pop()
                continue
            location = f"{path}, line {line_number}"
            _validate_attributes(location, attributes)
            count = copy_counts[-1] * _multiply_counts(attributes, "count", "nkey")
            self._element_count += 1 if tag == "replicate" else count
            if self._element_count > MAX_ELEMENT_COUNT:
                raise InputError(
                    f"{location}: the scene has more than {MAX_ELEMENT_COUNT} elements, which is the limit. "
                    "Remove some, or merge them into meshes."
                )
            values = {name: value.replace("\\", "/") for name, value in attributes.items()}
            if tag == "replicate":
                copy_counts.append(count)
            elif tag == "compiler":
                self._asset_directories += [value for name, value in values.items() if name.endswith("dir")]
            elif tag == "include" or (tag == "model" and values.get("file", "").endswith(".xml")):
                self._add_nested_file(location, values.get("file", ""), (*parents, path), count)
            else:
                self._asset_references += [
                    (path.parent, value) for name, value in values.items() if name.startswith("file")
                ]

    def _find_assets(self) -> list[Path]:
        candidates = (
            base_directory / asset_directory / filename
            for xml_directory, filename in dict.fromkeys(self._asset_references)
            for base_directory in (self.path.parent, xml_directory)
            for asset_directory in dict.fromkeys([*self._asset_directories, ""])
        )
        paths = list(filter(os.path.exists, dict.fromkeys(candidates)))
        size = sum(require_file(path, "a scene's asset", _HINT).stat().st_size for path in paths)
        if size > MAX_ASSET_BYTES:
            raise InputError(
                f"{self.path}: its assets have {size / MIB:.0f} MiB, and the limit is {MAX_ASSET_BYTES // MIB} MiB. "
                "Simplify the meshes, or reduce the textures."
            )
        return paths
