"""Opens encoders and decoders on the Triton kernels, and self-checks them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sonic_ros.arrays import Tensor
from sonic_ros.inference import selfcheck
from sonic_ros.inference.backends import cuda
from sonic_ros.inference.backends.triton import compiler, program
from sonic_ros.inference.backends.triton.launcher import Launcher
from sonic_ros.inference.backends.triton.weights import load_perceptrons
from sonic_ros.inference.network import BackendUnavailableError, Mode, Network, RunFunction, Runner

MIN_ARCHITECTURE = 80  # Triton supports compute capability 8.0 and later


@dataclass(frozen=True)
class TritonRunner(Runner):
    """A runner that retains its perceptrons, so that two runners can be fused.

    Attributes:
        network: The network that it runs.
        perceptrons: What it computes in each mode.
    """

    network: Network
    perceptrons: Mapping[Mode, program.BoundPerceptron]


class TritonBackend:
    """The Triton kernels on the current GPU. The networks opened through one instance share a stream.

    Raises:
        BackendUnavailableError: Triton, cuda-bindings or a supported GPU is missing.
    """

    def __init__(self) -> None:
        self._version = compiler.get_triton_version()
        self.device = cuda.Device("triton")
        if self.device.architecture < MIN_ARCHITECTURE:
            reason = f"{self.device.name} has compute capability {self.device.architecture / 10}"
            raise BackendUnavailableError("triton", reason, "Triton needs 8.0 or later.")
        self._stream = cuda.Stream(self.device, is_high_priority=True)
        self._launcher = Launcher(self.device)

    def open_runner(
        self, network: Network, *, fp16: bool, batch_buffers: tuple[Tensor, Tensor] | None = None
    ) -> TritonRunner:
        """Load and self-check an encoder or a decoder.

        Args:
            network: Its buffers must be from `device.allocate_pinned_zeros`.
            fp16: Whether the weights are stored in half precision. The arithmetic is always float32.
            batch_buffers: The inputs and the outputs of a batch, one sample per row. The buffers of `network`
                are then one of their rows, which the self-check uses.

        Raises:
            BackendUnavailableError: The graph is not one that the kernels can run.
            CheckError: A kernel fails to compile or run, or the self-check fails.
        """
        network_buffers = (*network.inputs.values(), *network.outputs.values())
        inputs, outputs = batch_buffers or [buffer.reshape(1, -1) for buffer in network_buffers]
        perceptrons = {
            mode: program.BoundPerceptron(
                program.upload_layers(self.device, perceptron, fp16=fp16),
                perceptron.input_indices,
                inputs,
                outputs,
            )
            for mode, perceptron in load_perceptrons(network).items()
        }
        run_functions, is_captured = self._record_modes({mode: [item] for mode, item in perceptrons.items()})
        description = (
            f"Triton {self._version} kernels on {self.device.name}, {'fp16 weights' if fp16 else 'fp32'}"
        )
        description += cuda.format_capture_note(is_captured)
        runner = TritonRunner(run_functions, description, network, perceptrons)
        return selfcheck.check_runner(network, runner, fp16=fp16)

    def fuse_runners(self, encoder: Runner, decoder: Runner) -> Runner | None:
        """Combine both networks into one launch and one synchronisation, and self-check that.

        Returns:
            None if either runner is another backend's, or if the decoder splits or reorders the token.
        """
        if not (isinstance(encoder, TritonRunner) and isinstance(decoder, TritonRunner)):
            return None
        pairs = {mode: [item, decoder.perceptrons[None]] for mode, item in encoder.perceptrons.items()}
        if any(program.find_token_column(*pair) is None for pair in pairs.values()):
            return None
        run_functions, is_captured = self._record_modes(pairs)
        fused_runner = Runner(run_functions, cuda.format_fused_description(is_captured))
        selfcheck.check_fused_runner(encoder.network, decoder.network, (encoder, decoder), fused_runner)
        return fused_runner

    def _record_modes(
        self, perceptrons_by_mode: Mapping[Mode, Sequence[program.BoundPerceptron]]
    ) -> tuple[dict[Mode, RunFunction], bool]:
        """Return the function that runs each mode, and whether all of them are CUDA graphs."""
        can_overlap = program.supports_overlap(self.device)
        run_functions = {}
        is_captured = {}
        for mode, perceptrons in perceptrons_by_mode.items():
            launches, dependencies = program.build_program(self.device, perceptrons)
            operations = [
                self._launcher.bind_launch(launch, self._stream, can_overlap=can_overlap and index > 0)
                for index, launch in enumerate(launches)
            ]
            run_functions[mode], is_captured[mode] = self._stream.record_operations(operations, dependencies)
        return run_functions, all(is_captured.values())
