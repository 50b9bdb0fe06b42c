"""Formats ROS parameter files so that rcl reads back the same values and types."""

import sys
from collections.abc import Mapping
from typing import Any

import yaml


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_quoted_string(self, text: str) -> yaml.ScalarNode:
        """rcl converts more plain scalars than PyYAML does, such as `y`, `nan` and `1e3`."""
        return self.represent_scalar("tag:yaml.org,2002:str", text, style='"')


_Dumper.add_representer(str, _Dumper.represent_quoted_string)


def format_parameter_file(sections: Mapping[str, Mapping[str, Any]]) -> str:
    """Return a file with the values of `sections`, by node name pattern. rcl cannot store an empty list."""
    document = {}
    for section_name, values in sections.items():
        nonempty_values = {name: value for name, value in values.items() if value != []}
        if nonempty_values:
            document[section_name] = {"ros__parameters": nonempty_values}
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=sys.maxsize)
