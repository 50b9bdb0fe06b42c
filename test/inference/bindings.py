"""NVIDIA's real Python bindings, and a proxy that restricts a fake to their names and signatures."""

import ctypes
import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import pytest

# Names a directory that holds one version of `tensorrt_bindings`. A process can load only one.
DIRECTORY_VARIABLE = "SONIC_TEST_TENSORRT_BINDINGS"
# The symbols of TensorRT's libraries that the bindings require in order to be imported.
REQUIRED_SYMBOLS = (
    "createInferBuilder_INTERNAL",
    "createInferRefitter_INTERNAL",
    "createInferRuntime_INTERNAL",
    "createNvOnnxParser_INTERNAL",
    "createNvOnnxParserRefitter_INTERNAL",
    "getBuilderPluginRegistry",
    "getPluginRegistry",
    "getNvOnnxParserVersion",
    "initLibNvInferPlugins",
)


@cache
def import_real_tensorrt():
    """Import the version that the environment names; else TensorRT if it is installed; else TensorRT-RTX."""
    directory = os.environ.get(DIRECTORY_VARIABLE)
    if directory:
        _load_stub_libraries(major_version=Path(directory).name.split(".")[0])
        sys.path.insert(0, directory)
        return importlib.import_module("tensorrt_bindings")
    if importlib.util.find_spec("tensorrt"):
        return importlib.import_module("tensorrt")
    return pytest.importorskip("tensorrt_rtx_bindings", reason="see test/inference/requirements.txt")


def _load_stub_libraries(major_version):
    source_code = "".join(f"void *{symbol}(void) {{ return 0; }}\n" for symbol in REQUIRED_SYMBOLS)
    with tempfile.TemporaryDirectory() as directory:
        for library in ("nvinfer", "nvonnxparser", "nvinfer_plugin"):
            soname = f"lib{library}.so.{major_version}"
            path = f"{directory}/{soname}"
            command = ["cc", "-shared", "-fPIC", "-xc", "-", f"-Wl,-soname,{soname}", "-o", path]
            subprocess.run(command, input=source_code, text=True, check=True)
            ctypes.CDLL(path, ctypes.RTLD_GLOBAL)


class StrictProxy:
    """Exposes `fake` only through the attributes and signatures of `real_class`."""

    def __init__(self, real_class, fake):
        vars(self).update(real_class=real_class, fake=fake)

    def __getattr__(self, name):
        real_member = getattr(self.real_class, name)
        fake_member = getattr(self.fake, name)
        if isinstance(real_member, property):
            return fake_member

        def call_fake(*arguments):
            check_arguments(real_member, arguments)
            return fake_member(*arguments)

        return call_fake

    def __setattr__(self, name, value):
        check_arguments(getattr(self.real_class, name).fset, [value])
        setattr(self.fake, name, value)


def check_arguments(method, arguments):
    """Raise `TypeError` unless `arguments` match a signature that pybind11 wrote into the docstring."""
    signatures = re.findall(r"^(?:\d+\. )?\w*\((?:self|arg0): [^,)]+(.*)\) -> ", method.__doc__, re.MULTILINE)
    for signature in signatures:
        annotations = re.split(r", \w+: ", signature)[1:]
        required_count = sum(" = " not in annotation for annotation in annotations)
        is_count_valid = required_count <= len(arguments) <= len(annotations)
        if is_count_valid and all(map(_matches_annotation, annotations, arguments)):
            return
    raise TypeError(f"{arguments} match none of {signatures}")


def _matches_annotation(annotation, argument):
    type_name = re.match(r"[\w.:]+", annotation)[0].replace("::", ".").split(".")[-1].lower()
    if type_name == "buffer":
        return isinstance(argument, bytes | memoryview)
    if type_name == "dims":  # the bindings convert a tuple
        return isinstance(argument, tuple)
    argument_type = argument.real_class if isinstance(argument, StrictProxy) else type(argument)
    base_names = [base.__name__.lower() for base in argument_type.__mro__]
    return type_name.replace("supportsint", "int") in base_names
