"""A fake TensorRT that computes with ONNX Runtime, in the simulated CUDA runtime's memory."""

import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from inference.bindings import StrictProxy, check_arguments

from sonic_ros.inference import sessions
from sonic_ros.inference.graphs import read_signature


class SimulatedTensorRt:
    """Replaces the module `tensorrt`. Its enums, logger and progress monitor are the real ones."""

    def __init__(self, real_module, cuda):
        self.real_module = real_module
        self.cuda = cuda
        self.__version__ = real_module.__version__ if "rtx" not in real_module.__name__ else "10.13.0"
        self.build_configs = []  # one for each build
        self.network_flags = []  # one for each build
        self.on_build_step = lambda: False  # returns whether the build has another step
        self.cancellation_event = threading.Event()
        self.output_error = 0.0
        self.driver_version = 1  # plans built with another version are rejected
        self.rejected_plan_count = 0
        self.failing_stage = None

    def __getattr__(self, name):
        real_member = getattr(self.real_module, name)
        factories = {
            "Builder": self._create_builder,
            "OnnxParser": self._create_parser,
            "Runtime": self._create_runtime,
        }
        if name not in factories:
            return real_member

        def create_instance(*arguments):
            check_arguments(real_member.__init__, arguments)
            if self.failing_stage == "initialise":
                raise TypeError("pybind11::init(): factory function returned nullptr")
            return StrictProxy(real_member, factories[name](*arguments))

        return create_instance

    def _create_proxy(self, class_name, **members):
        return StrictProxy(getattr(self.real_module, class_name), SimpleNamespace(**members))

    def _format_plan_header(self):
        return f"{self.__version__} {self.cuda.device_name} {self.driver_version}\n".encode()

    def _create_builder(self, logger):
        def create_config():
            cleared_flags = []
            return self._create_proxy(
                "IBuilderConfig", cleared_flags=cleared_flags, clear_flag=cleared_flags.append
            )

        def build_plan(network_proxy, config_proxy):
            network = network_proxy.fake
            config = config_proxy.fake
            config.progress_monitor.phase_start("Building", None, 1)
            assert config.progress_monitor.step_complete("Building", 0)
            while self.on_build_step():
                if not config.progress_monitor.step_complete("Building", 0):
                    self.cancellation_event.set()
                    return None
            config.progress_monitor.phase_finish("Building")
            self.build_configs.append(config)
            if self.failing_stage == "build" or any(-1 in tensor.shape for tensor in network.inputs):
                return None
            return memoryview(self._format_plan_header() + str(network.path).encode() + b"\nend")

        def create_network(flags):
            self.network_flags.append(flags)
            return self._create_proxy("INetworkDefinition")

        return SimpleNamespace(
            create_network=create_network,
            create_builder_config=create_config,
            build_serialized_network=build_plan,
        )

    def _create_parser(self, network_proxy, logger):
        def parse_file(path):
            inputs = []
            for name, spec in read_signature(Path(path)).inputs.items():
                shape = (-1, *spec.shape[1:]) if spec.is_dynamic else spec.shape
                inputs.append(self._create_proxy("ITensor", name=name, shape=shape))
            vars(network_proxy.fake).update(
                path=path, inputs=inputs, num_inputs=len(inputs), get_input=inputs.__getitem__
            )
            return self.failing_stage != "parse"

        error = self._create_proxy("ParserError", desc=lambda: "No importer for UnknownOp")
        return SimpleNamespace(parse_from_file=parse_file, num_errors=1, get_error=lambda index: error)

    def _create_runtime(self, logger):
        def deserialize_plan(plan):
            header, path, trailer = bytes(plan).splitlines(keepends=True)
            assert trailer == b"end", "TensorRT received a corrupt plan"
            if header != self._format_plan_header():
                self.rejected_plan_count += 1
                return None
            return self._create_engine(Path(path.decode().strip()))

        return SimpleNamespace(deserialize_cuda_engine=deserialize_plan)

    def _create_engine(self, path):
        trt = self.real_module
        session = sessions.open_session(path)
        signature = read_signature(path)
        tensors = {name: np.zeros(spec.shape, spec.dtype) for name, spec in signature.inputs.items()}
        tensors |= zip(signature.outputs, session.run(None, tensors), strict=True)
        trt_dtypes = {"float32": trt.float32, "int32": trt.int32, "int64": trt.int64}
        return self._create_proxy(
            "ICudaEngine",
            num_io_tensors=len(tensors),
            get_tensor_name=list(tensors).__getitem__,
            get_tensor_shape=lambda name: trt.Dims(tensors[name].shape),
            get_tensor_dtype=lambda name: trt_dtypes[tensors[name].dtype.name],
            get_tensor_location=lambda name: trt.TensorLocation.DEVICE,
            create_execution_context=lambda: self._create_context(session, signature, tensors),
        )

    def _create_context(self, session, signature, tensors):
        addresses = {}
        is_initialised = False

        def get_tensor_view(name):
            template = tensors[name]
            memory = self.cuda.get_memory_view("Device", addresses[name], template.nbytes)
            return memory.view(template.dtype).reshape(template.shape)

        def compute_outputs():
            outputs = session.run(None, {name: get_tensor_view(name) for name in signature.inputs})
            outputs[0].flat[0] += self.output_error
            for name, value in zip(signature.outputs, outputs, strict=True):
                get_tensor_view(name)[...] = value

        def enqueue_inference(stream_handle):
            nonlocal is_initialised
            stream = self.cuda.streams[stream_handle]
            if stream.capture is not None and (not is_initialised or self.failing_stage == "capture"):
                stream.is_invalidated = True
                return False
            is_initialised = True
            self.cuda.enqueue_operation(stream_handle, compute_outputs)
            return self.failing_stage != "run"

        def set_address(name, address):
            addresses[name] = address
            return True

        return self._create_proxy(
            "IExecutionContext", set_tensor_address=set_address, execute_async_v3=enqueue_inference
        )
