"""Proximal policy optimisation."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sonic_ros.arrays import Floats, Indices
from training import policy
from training.agent import Agent
from training.environment import Environment
from training.network import Adam

_DISCOUNT_FACTOR = 0.98
_GAE_LAMBDA = 0.92
_CLIP_RANGE = 0.2
_EPOCH_COUNT = 3
_MINIBATCH_COUNT = 8
_TARGET_KL_DIVERGENCE = 0.03
_MIN_LEARNING_RATE = 2e-5


class Batch(NamedTuple):
    """One row for each sample.

    Attributes:
        actor_input: Normalised.
        critic_input: Normalised.
        action_mean: The actor's output.
        noise: The exploration noise, in standard deviations.
        advantage: The generalised advantage estimate.
        value_target: The critic's regression target.
        reward: The reward of this tick.
        has_fallen: Whether the episode ended with a fall on this tick.
    """

    actor_input: Floats
    critic_input: Floats
    action_mean: Floats
    noise: Floats
    advantage: Floats
    value_target: Floats
    reward: Floats
    has_fallen: Floats


def collect_rollout(agent: Agent, environment: Environment, tick_count: int) -> Batch:
    """Run the actor with exploration noise for `tick_count` ticks."""
    samples = []
    step_results = []
    for _ in range(tick_count):
        observation = environment.observation
        actor_input = agent.actor.normaliser(observation.actor)
        action_mean = agent.actor(actor_input)
        noise = environment.rng.standard_normal(action_mean.shape, np.float32)
        critic_input = agent.critic.normaliser(observation.critic)
        samples.append((actor_input, critic_input, action_mean, noise, agent.critic(critic_input)[:, 0]))
        step_results.append(environment.step(action_mean + np.exp(agent.log_std) * noise))
    *sample_columns, value = (np.stack(column) for column in zip(*samples, strict=True))
    reward, has_fallen, has_timed_out = (np.stack(column) for column in zip(*step_results, strict=True))
    last_value = agent.critic(agent.critic.normaliser(environment.observation.critic))[:, 0]
    bootstrapped_reward = reward + _DISCOUNT_FACTOR * value * has_timed_out
    advantage = compute_advantages(bootstrapped_reward, value, last_value, has_fallen | has_timed_out)
    columns = (*sample_columns, advantage, advantage + value, reward, has_fallen)
    return Batch(*(column.reshape(-1, *column.shape[2:]) for column in columns))


def compute_advantages(
    reward: Floats, value: Floats, last_value: Floats, is_terminal: NDArray[np.bool_]
) -> Floats:
    """Return the generalised advantage estimates (ticks, robots).

    Args:
        reward: (ticks, robots).
        value: (ticks, robots): the critic's estimate before each tick.
        last_value: (robots,): the critic's estimate after the last tick.
        is_terminal: (ticks, robots): whether the episode ended on that tick.
    """
    advantages = np.zeros_like(value)
    next_return = last_value
    for tick in reversed(range(len(value))):
        future_return = np.where(is_terminal[tick], 0, next_return)
        advantages[tick] = reward[tick] + _DISCOUNT_FACTOR * future_return - value[tick]
        next_return = value[tick] + _GAE_LAMBDA * advantages[tick]
    return advantages


class Learner:
    """Updates an agent. The actor's and the critic's updates share no state, so they may run concurrently.

    Attributes:
        learning_rate: The actor's, which adapts to the KL divergence of each update.
    """

    def __init__(self, agent: Agent, rng: np.random.Generator) -> None:
        self._agent = agent
        self._actor_optimiser = Adam([*agent.actor.parameters, agent.log_std])
        self._critic_optimiser = Adam(agent.critic.parameters)
        self._actor_rng, self._critic_rng = map(np.random.default_rng, rng.integers(2**62, size=2))
        self.learning_rate = 2e-4

    def update_actor(self, batch: Batch, entropy_coefficient: float, max_learning_rate: float) -> None:
        """Optimise the clipped surrogate objective on `batch`, then adapt `learning_rate`."""
        actor = self._agent.actor
        log_std = self._agent.log_std
        old_std = np.exp(log_std)
        actions = batch.action_mean + old_std * batch.noise
        old_log_density = -0.5 * np.sum(batch.noise**2, axis=1) - log_std.sum()
        advantage = (batch.advantage - batch.advantage.mean()) / (batch.advantage.std() + 1e-8)
        kl_divergence = 0.0
        for indices in _sample_minibatches(len(actions), self._actor_rng):
            inputs = batch.actor_input[indices]
            std = np.exp(log_std)
            action_mean, hidden_states = actor.forward(inputs)
            noise = (actions[indices] - action_mean) / std
            log_ratio = -0.5 * np.sum(noise**2, axis=1) - log_std.sum() - old_log_density[indices]
            ratio = np.exp(np.minimum(log_ratio, 2))
            is_unclipped = np.where(advantage[indices] > 0, ratio < 1 + _CLIP_RANGE, ratio > 1 - _CLIP_RANGE)
            log_density_gradient = (-advantage[indices] * ratio * is_unclipped / len(indices))[:, None]
            log_std_gradient = np.sum(log_density_gradient * (noise**2 - 1), axis=0) - entropy_coefficient
            log_std_gradient = (log_std_gradient + log_std_gradient[policy.OUTPUT_MIRROR.permutation]) / 2
            gradients = actor.compute_gradients(inputs, hidden_states, log_density_gradient * noise / std)
            self._actor_optimiser.step([*gradients, log_std_gradient], self.learning_rate)
            mean_shift = (action_mean - batch.action_mean[indices]) / old_std
            kl_divergence = 0.5 * float(np.sum(mean_shift**2)) / len(indices)
        rate_scale = float(np.clip((_TARGET_KL_DIVERGENCE / (kl_divergence + 1e-9)) ** 0.3, 0.6, 1.2))
        self.learning_rate = max(_MIN_LEARNING_RATE, min(self.learning_rate * rate_scale, max_learning_rate))

    def update_critic(self, batch: Batch, learning_rate: float) -> None:
        """Minimise the squared error of the value estimates on `batch`."""
        critic = self._agent.critic
        for indices in _sample_minibatches(len(batch.reward), self._critic_rng):
            inputs = batch.critic_input[indices]
            value, hidden_states = critic.forward(inputs)
            value_gradient = (value - batch.value_target[indices, None]) / len(indices)
            gradients = critic.compute_gradients(inputs, hidden_states, value_gradient)
            self._critic_optimiser.step(gradients, learning_rate)


def _sample_minibatches(sample_count: int, rng: np.random.Generator) -> Iterator[Indices]:
    for _ in range(_EPOCH_COUNT):
        yield from np.array_split(rng.permutation(sample_count), _MINIBATCH_COUNT)
