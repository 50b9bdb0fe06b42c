"""Token blending on the engine that fuses encoder and decoder."""

import numpy as np
from inference import networks

from sonic_ros.inference.engine import FusedPolicyEngine


def test_fused_engine_decodes_blended_token(any_gpu, model_paths):
    engine = networks.open_policy(model_paths, backend="tensorrt")
    assert isinstance(engine, FusedPolicyEngine)
    engine.encoder_input[4:] = np.random.default_rng(0).standard_normal(engine.encoder_input.size - 4)
    engine.encode()
    engine.decode()
    assert engine.token.any()
    expected_token = 0.75 * engine.token + 0.25 * 0.5
    engine.token[:] = expected_token
    engine.decode()
    expected_action = engine.action.copy()

    engine.encode()
    assert not np.allclose(engine.action, expected_action, atol=1e-4)
    engine.token[:] += 0.25 * (0.5 - engine.token)
    engine.decode()
    np.testing.assert_allclose(engine.token, expected_token, atol=1e-6)
    np.testing.assert_allclose(engine.action, expected_action, atol=1e-4)
