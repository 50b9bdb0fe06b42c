"""Identifies the files and the software that produce a result."""

import contextlib
import functools
import hashlib
import importlib.metadata
import importlib.util
from collections.abc import Mapping
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from sonic_ros.inference.cache import compute_digest
from sonic_ros.inference.graphs import read_signature
from sonic_ros.pipeline.components_file import add_plugin_directory
from sonic_ros.pipeline.composition import ENTRY_POINT_GROUP
from sonic_ros.policy.model import ModelFiles
from sonic_ros.sim.config import WorldConfig
from sonic_ros.sim.scenes.sources import SceneSources

_MAX_HASHED_BYTES = 1 << 30  # a larger clip file is identified by its size and modification time


def compute_model_hash(files: ModelFiles) -> str:
    """Return the SHA-256 of the networks, their external weights, the observation config and the planner."""
    network_paths = filter(None, (files.encoder, files.decoder, files.planner))
    paths = [path for network_path in network_paths for path in read_signature(network_path).files]
    return compute_digest(dict.fromkeys([*paths, files.config]))


def compute_scene_hash(world: WorldConfig) -> str:
    """Return the SHA-256 of the scene's XML files and assets; "" for the built-in scene."""
    if world.scene_path is None:
        return ""
    sources = SceneSources(world.scene_path)
    return compute_digest([*sources.xml_texts, *sources.asset_paths])


def compute_clip_hash(path: Path) -> str:
    """Return the SHA-256 of a clip file, or of the files in a clip directory; "" if they cannot be read."""
    try:
        paths = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
        stats = {file_path: file_path.stat() for file_path in paths if file_path.is_file()}
        if sum(stat.st_size for stat in stats.values()) > _MAX_HASHED_BYTES:
            sizes_and_times = [(stat.st_size, stat.st_mtime_ns) for stat in stats.values()]
            return hashlib.sha256(repr(sizes_and_times).encode()).hexdigest()
        return compute_digest(stats) if stats else ""
    except OSError:
        return ""


def compute_plugin_hashes(components_file: Path, entries: Mapping[str, Any]) -> dict[str, str]:
    """Return the SHA-256 of each plugin's module, and of the modules beside `components_file` that it imports.

    The keys are module names. A plugin that cannot be found is omitted; loading it reports the error.
    """
    add_plugin_directory(components_file)
    finder = ModuleFinder([str(components_file.resolve().parent)], excludes=["sonic_ros"])
    installed_modules = {
        point.name: point.module for point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)
    }
    filenames = {}
    for entry in entries.values():
        plugin = str(entry.get("plugin", "")) if isinstance(entry, dict) else ""
        name = installed_modules.get(plugin, plugin.partition(":")[0])
        if name and name.partition(".")[0] != "sonic_ros":
            with contextlib.suppress(Exception):  # `find_spec` runs a user's parent packages
                filenames[name] = getattr(importlib.util.find_spec(name), "origin", None)
                finder.import_hook(name)
    filenames |= {name: getattr(module, "__file__", None) for name, module in finder.modules.items()}
    paths = {name: Path(filename) for name, filename in sorted(filenames.items()) if filename}
    return {name: compute_digest([path]) for name, path in paths.items() if path.is_file()}


@functools.cache
def get_version() -> str:
    """Return the version of sonic_ros."""
    for directory in Path(__file__).parents[2:]:  # a checkout or a colcon prefix has no distribution metadata
        for path in (directory / "package.xml", directory / "share/sonic_ros/package.xml"):
            if path.is_file():
                manifest = ElementTree.parse(path)
                if manifest.findtext("name") == "sonic_ros":
                    return manifest.findtext("version", "")
    return importlib.metadata.version("sonic_ros")
