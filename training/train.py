"""Trains the starter's balance network: `python -m training.train RUN_DIRECTORY`."""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sonic_ros.errors import InputError
from sonic_ros.robot.joints import CONTROL_RATE
from training import ppo
from training.agent import Agent
from training.dataset import generate_dataset
from training.environment import Environment

CHECKPOINT_FILENAME = "checkpoint.npz"
_ROLLOUT_TICKS = 24  # for each robot in an iteration
_NORMALISER_ITERATIONS = 60
_CHECKPOINT_INTERVAL = 10  # iterations
# Fractions of the run.
_COARSE_PHYSICS_END = 0.5  # 10 ms physics steps suffice to learn walking, at half the cost
_ANNEALING_START = 0.7  # the entropy coefficient and the learning rate decrease from here


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The options of a training run, which `_OPTIONS` describes."""

    iteration_count: int = 2100
    robot_count: int = 768
    clip_count: int = 500
    thread_count: int = 2
    seed: int = 1


# The flag, the field of `TrainingConfig`, the minimum value and the description.
_OPTIONS = (
    ("--iterations", "iteration_count", 1, "the total number of iterations, including the checkpoint's"),
    ("--robots", "robot_count", 1, "the number of robots that are simulated in parallel"),
    ("--clips", "clip_count", 1, "the number of random reference clips"),
    ("--threads", "thread_count", 1, "the number of worker threads"),
    ("--seed", "seed", 0, "the random seed of a new run"),
)


def train_agent(run_directory: Path, config: TrainingConfig) -> None:
    """Train up to `config.iteration_count`, resuming from the checkpoint in `run_directory` if it exists."""
    checkpoint_path = run_directory / CHECKPOINT_FILENAME
    agent = Agent.from_checkpoint(checkpoint_path) if checkpoint_path.exists() else Agent(config.seed)
    run_directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng([agent.seed, agent.iteration])
    dataset = generate_dataset(config.clip_count, rng)
    agent.joint_range[0] = np.minimum(agent.joint_range[0], dataset.q.min(axis=0))
    agent.joint_range[1] = np.maximum(agent.joint_range[1], dataset.q.max(axis=0))
    learner = ppo.Learner(agent, rng)
    robots_per_thread = max(1, config.robot_count // config.thread_count)
    with ThreadPoolExecutor(config.thread_count) as executor:
        for substep_count, end_fraction in ((2, _COARSE_PHYSICS_END), (4, 1.0)):
            environments = [
                Environment(dataset, robots_per_thread, substep_count, np.random.default_rng(seed))
                for seed in rng.integers(2**62, size=config.thread_count)
            ]
            while agent.iteration < end_fraction * config.iteration_count:
                start_time = time.monotonic()
                progress = agent.iteration / config.iteration_count
                batch = _run_iteration(agent, learner, environments, executor, progress)
                agent.iteration += 1
                if agent.iteration % _CHECKPOINT_INTERVAL == 0 or agent.iteration == config.iteration_count:
                    agent.save_checkpoint(checkpoint_path)
                    _print_progress(agent, learner, batch, time.monotonic() - start_time)


def _run_iteration(
    agent: Agent,
    learner: ppo.Learner,
    environments: list[Environment],
    executor: ThreadPoolExecutor,
    progress: float,
) -> ppo.Batch:
    if agent.iteration < _NORMALISER_ITERATIONS:
        for environment in environments:
            agent.actor.normaliser.update_moments(environment.observation.actor)
            agent.critic.normaliser.update_moments(environment.observation.critic)
    rollouts = executor.map(
        lambda environment: ppo.collect_rollout(agent, environment, _ROLLOUT_TICKS), environments
    )
    batch = ppo.Batch(*(np.concatenate(column) for column in zip(*rollouts, strict=True)))
    annealing_progress = max(0.0, (progress - _ANNEALING_START) / (1 - _ANNEALING_START))
    learning_rate = 1e-3 * 0.03**annealing_progress
    entropy_coefficient = 0.0005 if annealing_progress else 0.002
    actor_future = executor.submit(learner.update_actor, batch, entropy_coefficient, learning_rate)
    critic_future = executor.submit(learner.update_critic, batch, max(learning_rate, 2e-4))
    actor_future.result()
    critic_future.result()
    return batch


def _print_progress(agent: Agent, learner: ppo.Learner, batch: ppo.Batch, elapsed_time: float) -> None:
    print(
        f"iteration {agent.iteration:5d}  reward {batch.reward.mean():.4f}"
        f"  falls/min {batch.has_fallen.mean() * 60 * CONTROL_RATE:5.2f}"
        f"  std {np.exp(agent.log_std).mean():.3f}  learning rate {learner.learning_rate:.1e}"
        f"  samples/s {len(batch.reward) / elapsed_time:.0f}",
        flush=True,
    )


def main(arguments: list[str] | None = None) -> int:
    """Run the command. Return 2 for invalid input."""
    parser = argparse.ArgumentParser(
        prog="python -m training.train",
        description="Train the starter's balance network, resuming from the run's checkpoint if it exists.",
    )
    parser.add_argument("run_directory", type=Path, help=f"the directory of {CHECKPOINT_FILENAME}")
    for flag, field_name, _, description in _OPTIONS:
        default = getattr(TrainingConfig, field_name)
        parser.add_argument(
            flag, dest=field_name, type=int, default=default, help=f"{description} (default: {default})"
        )
    options = vars(parser.parse_args(arguments))
    run_directory = options.pop("run_directory")
    for flag, field_name, minimum, _ in _OPTIONS:
        if options[field_name] < minimum:
            parser.error(f"{flag} is {options[field_name]}; it must be at least {minimum}")
    try:
        train_agent(run_directory, TrainingConfig(**options))
    except (InputError, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
