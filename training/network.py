"""A multilayer perceptron that is equivariant under left-right reflection, with its gradient and optimiser.

Hidden units form pairs that swap when the input is mirrored. The initial weights have that symmetry, and
every gradient is projected onto it, so each sample trains both legs.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from sonic_ros.arrays import Floats, Tensor
from training.mirror import Mirror, pair_sides

_INPUT_LIMIT = 8.0  # standard deviations
_MIN_STD = 0.005


class Normaliser:
    """Scales each input to zero mean and unit variance, over the samples and their reflections.

    Attributes:
        moments: (3, inputs): the sums of 1, x and x².
    """

    def __init__(self, input_mirror: Mirror) -> None:
        self._input_mirror = input_mirror
        self.moments = np.zeros((3, input_mirror.size))

    def update_moments(self, samples: Floats) -> None:
        """Add `samples`, of shape (N, inputs), and their reflections to the statistics."""
        augmented_samples = np.concatenate([samples, self._input_mirror(samples)], dtype=np.float64)
        self.moments += [np.sum(augmented_samples**power, axis=0) for power in range(3)]

    def __call__(self, values: Floats) -> Floats:
        sample_count, value_sum, square_sum = self.moments
        if not sample_count.all():
            return values
        mean = value_sum / sample_count
        scale = 1 / np.sqrt(square_sum / sample_count - mean**2 + _MIN_STD**2)
        normalised_values = (values - mean.astype(np.float32)) * scale.astype(np.float32)
        return np.clip(normalised_values, -_INPUT_LIMIT, _INPUT_LIMIT)


class Network:
    """A perceptron with ELU activations. Callers apply `normaliser` to its input.

    Attributes:
        normaliser: The input statistics.
        parameters: Each layer's weight [in, out] followed by its bias.
    """

    def __init__(
        self,
        input_mirror: Mirror,
        hidden_sizes: Sequence[int],
        output_mirror: Mirror,
        rng: np.random.Generator,
    ) -> None:
        self.normaliser = Normaliser(input_mirror)
        hidden_mirrors = [pair_sides(Mirror.from_signs(*[1] * (size // 2))) for size in hidden_sizes]
        self._layer_mirrors = list(pairwise([input_mirror, *hidden_mirrors, output_mirror]))
        initial_parameters: list[Floats] = []
        for layer_input, layer_output in self._layer_mirrors:
            gain = 0.02 if layer_output is output_mirror else 1.4
            weight = rng.normal(0, gain / np.sqrt(layer_input.size), (layer_input.size, layer_output.size))
            initial_parameters += [weight, np.zeros(layer_output.size)]
        self.parameters = self._symmetrise_parameters(initial_parameters)

    def __call__(self, inputs: Floats) -> Floats:
        return self.forward(inputs)[0]

    def forward(self, inputs: Floats) -> tuple[Floats, list[tuple[Floats, Floats]]]:
        """Return the output, and each hidden layer's activations and derivatives for `compute_gradients`."""
        x = inputs
        hidden_states = []
        for weight, bias in zip(self.parameters[:-2:2], self.parameters[1:-2:2], strict=True):
            x = x @ weight
            x += bias
            derivative = np.exp(np.minimum(x, 0))
            x = np.maximum(x, derivative - 1)  # ELU
            hidden_states.append((x, derivative))
        return x @ self.parameters[-2] + self.parameters[-1], hidden_states

    def compute_gradients(
        self, inputs: Floats, hidden_states: list[tuple[Floats, Floats]], output_gradient: Floats
    ) -> list[Tensor]:
        """Backpropagate, and return the loss's gradient with respect to each of `parameters`.

        Args:
            inputs: The argument of `forward`.
            hidden_states: The second result of `forward`.
            output_gradient: The loss's gradient with respect to the output.
        """
        gradients: list[Floats] = []
        layer_gradient = output_gradient
        ones = np.ones(len(output_gradient), output_gradient.dtype)
        for (x, derivative), weight in zip(hidden_states[::-1], self.parameters[-2::-2], strict=False):
            gradients += [ones @ layer_gradient, x.T @ layer_gradient]
            layer_gradient = layer_gradient @ weight.T
            layer_gradient *= derivative
        gradients += [ones @ layer_gradient, inputs.T @ layer_gradient]
        return self._symmetrise_parameters(gradients[::-1])

    def _symmetrise_parameters(self, arrays: Sequence[Floats]) -> list[Tensor]:
        symmetric_sums = []
        layers = zip(self._layer_mirrors, arrays[::2], arrays[1::2], strict=True)
        for (input_mirror, output_mirror), weight, bias in layers:
            mirrored_weight = output_mirror(weight[input_mirror.permutation]) * input_mirror.signs[:, None]
            symmetric_sums += [weight + mirrored_weight, bias + output_mirror(bias)]
        return [np.ascontiguousarray(array / 2, np.float32) for array in symmetric_sums]


class Adam:
    """The Adam optimiser, with the gradient's norm clipped to 1."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self._parameters = parameters
        self._first_moments = [np.zeros_like(parameter) for parameter in parameters]
        self._second_moments = [np.zeros_like(parameter) for parameter in parameters]
        self._step_count = 0

    def step(self, gradients: Sequence[Floats], learning_rate: float) -> None:
        """Update the parameters in place."""
        self._step_count += 1
        gradient_norm = sum(float(np.vdot(gradient, gradient)) for gradient in gradients) ** 0.5
        clip_scale = 1 / max(1.0, gradient_norm)
        learning_rate *= (1 - 0.999**self._step_count) ** 0.5 / (1 - 0.9**self._step_count)
        for parameter, gradient, first_moment, second_moment in zip(
            self._parameters, gradients, self._first_moments, self._second_moments, strict=True
        ):
            clipped_gradient = clip_scale * gradient
            first_moment += 0.1 * (clipped_gradient - first_moment)
            second_moment += 0.001 * (clipped_gradient * clipped_gradient - second_moment)
            parameter -= learning_rate * first_moment / (np.sqrt(second_moment) + 1e-8)
