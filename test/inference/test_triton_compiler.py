"""Compiles the kernels for real GPUs, which needs none."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from inference import networks

from sonic_ros.errors import CheckError, InputError
from sonic_ros.inference.backends import cuda
from sonic_ros.inference.backends.triton import baseline, compiler, program
from sonic_ros.inference.transforms.perceptron import DenseLayer, Perceptron

ELF_MAGIC = b"\x7fELF"
SCRATCH_POINTER_COUNT = 2


def list_kernel_specs(runtime, architecture):
    """Return the kernels of a fused policy with SONIC's widest layer, each activation and each weight type."""
    major, minor = divmod(architecture, 10)
    runtime.properties |= {"major": major, "minor": minor, "multiProcessorCount": 16}
    device = cuda.Device("triton")

    def bind_perceptron(shapes, inputs, outputs, quantiser, fp16):
        layers = [DenseLayer(np.ones(shape, np.float32), np.ones(shape[0], np.float32)) for shape in shapes]
        perceptron = Perceptron(np.arange(inputs.shape[1]), layers, quantiser)
        device_layers = program.upload_layers(device, perceptron, fp16=fp16)
        return program.BoundPerceptron(device_layers, perceptron.input_indices, inputs, outputs)

    encoder_input, decoder_input, action = (
        device.allocate_pinned_zeros((2, size), np.float32) for size in (267, 4096, 29)
    )
    quantiser = np.ones((4, 64), np.float32)
    encoder = bind_perceptron([(64, 267)], encoder_input, decoder_input[:, :64], quantiser, fp16=True)
    decoder = bind_perceptron([(512, 4096), (29, 512)], decoder_input, action, None, fp16=False)
    launches = program.build_program(device, [encoder, decoder]).launches
    return [launch.spec for launch in (*launches, baseline.create_activation_launch(encoder.layers[0], 0))]


@pytest.mark.parametrize("architecture", [87, 89, 90])
def test_kernels_compile(simulated_trt, architecture):
    for spec in list_kernel_specs(simulated_trt.cuda, architecture):
        kernel = compiler.compile_kernel(spec, architecture)
        ptx = kernel.asm["ptx"]
        assert kernel.asm["cubin"].startswith(ELF_MAGIC)
        assert f".target sm_{architecture}" in ptx
        assert kernel.metadata.global_scratch_size == 0  # the launcher passes a null pointer
        if spec.name == "activation_kernel" or architecture < 90:
            assert "griddepcontrol" not in ptx
        else:
            before_wait, after_wait = ptx.split("griddepcontrol.wait")
            assert "ld.global" in before_wait
            assert "st.global" not in before_wait
            assert "ld.global" in after_wait
            assert "ld.global.nc" not in after_wait  # such a load could be moved above the wait


def test_binary_is_cached_per_architecture(simulated_trt, monkeypatch):
    spec = list_kernel_specs(simulated_trt.cuda, 87)[0]
    monkeypatch.setattr(compiler, "PACKAGE_NAME", "triton")
    binary = compiler.load_binary(spec, 87)
    assert binary.parameter_count == len(spec.pointer_types) + SCRATCH_POINTER_COUNT
    assert compiler.load_binary(spec, 89) != binary
    monkeypatch.delattr(compiler, "compile_kernel")
    assert compiler.load_binary(spec, 87) == binary


def test_compilation_error_names_kernel(simulated_trt):
    spec = list_kernel_specs(simulated_trt.cuda, 87)[0]
    with pytest.raises(CheckError, match=r"cannot compile gather_kernel for sm_87 \(.*power of 2"):
        compiler.compile_kernel(replace(spec, constants=spec.constants | {"BLOCK": 3}), 87)


def test_missing_or_old_triton_is_reported(simulated_trt, model_paths, monkeypatch):
    with pytest.raises(InputError, match=r"Triton is not installed.*pip install"):
        networks.open_policy(model_paths, backend="triton")
    monkeypatch.setattr("importlib.metadata.version", lambda name: "3.5.1")
    with pytest.raises(InputError, match=r"3\.5\.1 is older than 3\.6"):
        networks.open_policy(model_paths, backend="triton")


def test_loader_imports_neither_triton_nor_pytorch():
    code = "import sys, sonic_ros.inference.backends.loader; sys.exit(bool({'triton', 'torch'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], cwd=networks.ROOT, check=True)
