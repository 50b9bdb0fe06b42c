import numpy as np

from training import dataset, gait, mirror, policy, ppo, tokens
from training.agent import Agent
from training.environment import CRITIC_MIRROR, Environment
from training.network import Adam, Network

SMALL_INPUT_MIRROR = mirror.concatenate_mirrors([mirror.pair_sides(mirror.VECTOR), mirror.ODD, mirror.EVEN])


def test_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    network = Network(SMALL_INPUT_MIRROR, (10, 6), mirror.VECTOR, rng)
    inputs = rng.normal(size=(5, SMALL_INPUT_MIRROR.size))
    loss_weights = rng.normal(size=(5, 3))
    gradients = network.compute_gradients(inputs, network.forward(inputs)[1], loss_weights)
    for index, gradient in enumerate(gradients):
        original_values = network.parameters[index]
        direction = gradient / np.linalg.norm(gradient)
        losses = []
        for step_size in (1e-5, -1e-5):
            network.parameters[index] = original_values.astype(float) + step_size * direction.astype(float)
            losses.append(np.sum(loss_weights * network(inputs)))
        network.parameters[index] = original_values
        np.testing.assert_allclose((losses[0] - losses[1]) / 2e-5, np.linalg.norm(gradient), rtol=1e-3)


def test_network_stays_symmetric_when_trained_on_one_side():
    rng = np.random.default_rng(0)
    network = Network(SMALL_INPUT_MIRROR, (32,), mirror.VECTOR, rng)
    optimiser = Adam(network.parameters)
    inputs = rng.normal(1, 1, (4, SMALL_INPUT_MIRROR.size))
    targets = rng.normal(size=(4, 3))
    network.normaliser.update_moments(inputs)
    normalised_inputs = network.normaliser(inputs)
    for _ in range(300):
        output, hidden_states = network.forward(normalised_inputs)
        optimiser.step(network.compute_gradients(normalised_inputs, hidden_states, output - targets), 0.01)
    mirrored_output = network(network.normaliser(SMALL_INPUT_MIRROR(inputs)))
    np.testing.assert_allclose(mirrored_output, mirror.VECTOR(targets), atol=0.05)


def test_mirrored_motion_has_mirrored_token():
    def compute_balance_features(velocity, phase):
        commands = np.tile([*velocity, 0.74, 1.0], (100, 1))
        motion = dataset.follow_commands(commands, gait.GaitStyle(), (0.2, 0.2), phase)
        return dataset.compute_reference_frames(motion).token[:, tokens.BALANCE_SLICE]

    left_features = compute_balance_features((0.4, 0.2, 0.5), 0.1)
    right_features = compute_balance_features((0.4, -0.2, -0.5), 0.6)
    np.testing.assert_allclose(tokens.BALANCE_MIRROR(left_features), right_features, atol=1e-4)


def test_advantages_stop_at_episode_boundary():
    reward = np.array([[1.0], [2.0], [4.0]])
    is_terminal = np.array([[False], [True], [False]])
    advantage = ppo.compute_advantages(reward, np.zeros((3, 1)), np.array([10.0]), is_terminal)
    np.testing.assert_allclose(advantage[:, 0], [1 + 0.98 * 0.92 * 2, 2, 4 + 0.98 * 10])


def collect_batch():
    """Return a new agent, its learner, and a rollout of 48 ticks of 16 robots."""
    rng = np.random.default_rng(0)
    agent = Agent(0)
    environment = Environment(dataset.generate_dataset(1, rng), 16, 2, rng)
    agent.actor.normaliser.update_moments(environment.observation.actor)
    agent.critic.normaliser.update_moments(environment.observation.critic)
    batch = ppo.collect_rollout(agent, environment, 48)
    return agent, ppo.Learner(agent, rng), batch


def test_rollout_has_one_row_per_robot_and_tick():
    _, _, batch = collect_batch()
    assert batch.actor_input.shape == (16 * 48, policy.INPUT_MIRROR.size)
    assert batch.critic_input.shape == (16 * 48, CRITIC_MIRROR.size)


def test_actor_update_shifts_mean_towards_positive_advantage():
    agent, learner, batch = collect_batch()
    is_knee = np.isin(np.arange(policy.OUTPUT_MIRROR.size), (3, 9))
    batch = batch._replace(advantage=batch.noise[:, is_knee].sum(axis=1))
    learner.update_actor(batch, 0.0, 1e-3)
    mean_shift = (agent.actor(batch.actor_input) - batch.action_mean).mean(axis=0)
    assert mean_shift[is_knee].min() > 2 * np.abs(mean_shift[~is_knee]).max()


def test_critic_update_reduces_value_loss():
    agent, learner, batch = collect_batch()

    def compute_value_loss():
        return np.mean((agent.critic(batch.critic_input)[:, 0] - batch.value_target) ** 2)

    initial_loss = compute_value_loss()
    learner.update_critic(batch, 1e-3)
    assert compute_value_loss() < initial_loss / 2
