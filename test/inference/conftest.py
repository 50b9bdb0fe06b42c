import importlib
import sys

import pytest
from inference import bindings, networks
from inference.simulated_cuda import SimulatedCudaRuntime
from inference.simulated_tensorrt import SimulatedTensorRt

from sonic_ros.errors import InputError
from sonic_ros.inference import generate, selfcheck
from sonic_ros.inference.backends.gpu import TensorRtBackend
from sonic_ros.inference.backends.triton import compiler, program
from sonic_ros.inference.backends.triton.backend import TritonBackend


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def full_size_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("random")
    generate.write_networks("random", "sonic", directory)
    return networks.get_model_paths(directory)


@pytest.fixture(scope="session")
def full_size_v1_1_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("random_v1_1")
    generate.write_networks("random", "sonic-v1.1", directory)
    return networks.get_model_paths(directory)


@pytest.fixture
def model_paths(tmp_path):
    """The paths of a small encoder and decoder."""
    return tuple(
        networks.save_model(networks.build_small_model(role), tmp_path / f"{role}.onnx")
        for role in networks.ROLES
    )


@pytest.fixture
def simulated_trt(monkeypatch):
    """A simulated GPU with TensorRT, and without Triton."""
    runtime = SimulatedCudaRuntime(importlib.import_module("cuda.bindings.runtime"))
    trt = SimulatedTensorRt(bindings.import_real_tensorrt(), runtime)
    monkeypatch.setitem(sys.modules, "cuda.bindings.runtime", runtime)
    monkeypatch.setitem(sys.modules, "tensorrt", trt)
    monkeypatch.setattr(compiler, "PACKAGE_NAME", "absent_triton")
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    return trt


@pytest.fixture(params=["simulated", "hardware"])
def any_gpu(request):
    """Runs the test on the simulated TensorRT, and on a real GPU if there is one."""
    if request.param == "simulated":
        request.getfixturevalue("simulated_trt")
        return
    try:
        TensorRtBackend(is_high_priority=False)
    except InputError as error:
        pytest.skip(f"needs a GPU: {error.reason}")


@pytest.fixture
def hidden_tensorrt(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)


@pytest.fixture
def simulated_driver(simulated_trt, monkeypatch):
    """A simulated GPU with TensorRT, and with Triton's interpreter."""
    from inference import simulated_triton  # imports Triton, which the Python 3.10 environment lacks

    driver = simulated_triton.SimulatedDriver(
        importlib.import_module("cuda.bindings.driver"), simulated_trt.cuda
    )
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", driver)
    monkeypatch.setattr(compiler, "PACKAGE_NAME", "triton")
    simulated_triton.install_interpreter(monkeypatch, simulated_trt.cuda)
    # The interpreter takes milliseconds for each thread block.
    monkeypatch.setattr(selfcheck, "POLICY_PROBE_COUNT", 2)
    monkeypatch.setattr(program, "GATHER_BLOCK_SIZE", 1024)
    return driver


@pytest.fixture
def triton_hardware():
    try:
        return TritonBackend()
    except InputError as error:
        pytest.skip(f"needs a GPU: {error.reason}")


@pytest.fixture(params=["simulated", "hardware"])
def triton_gpu(request):
    """Runs the test in Triton's interpreter, and on a real GPU if there is one."""
    request.getfixturevalue("simulated_driver" if request.param == "simulated" else "triton_hardware")
