"""ONNX Runtime's CUDA provider: on a GPU if there is one, and replaced by CPU sessions on any machine."""

import sys
from types import SimpleNamespace

import pytest
from inference import networks

from sonic_ros.errors import CheckError, InputError
from sonic_ros.inference import sessions
from sonic_ros.inference.backends import gpu
from sonic_ros.inference.backends.triton import compiler


@pytest.fixture
def fake_provider(monkeypatch):
    state = SimpleNamespace(can_initialise=True, output_error=0.0, received_options=[])
    open_real_session = sessions.open_session

    def open_cpu_session(graph, provider=None, **options):
        session = open_real_session(graph, **options)
        if provider is None:
            return session
        provider_name, provider_options = provider
        state.received_options.append(provider_options)
        return SimpleNamespace(
            get_providers=lambda: [provider_name] if state.can_initialise else session.get_providers(),
            run=lambda *arguments: [output + state.output_error for output in session.run(*arguments)],
        )

    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setattr(compiler, "PACKAGE_NAME", "absent_triton")
    monkeypatch.setattr(sessions, "open_session", open_cpu_session)
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: [gpu.CUDA_PROVIDER])
    return state


def test_provider_matches_reference_on_a_gpu(model_paths):
    try:
        engine = networks.open_policy(model_paths, backend="cuda")
    except InputError as error:
        pytest.skip(f"needs a GPU: {error.reason}")
    networks.assert_matches_reference(engine, model_paths, max_off_by_one=1)


def test_auto_selects_provider_after_tensorrt_with_tf32_disabled(fake_provider, model_paths):
    engine = networks.open_policy(model_paths)
    assert engine.description.count("CUDA provider") == 2
    assert "not `tensorrt`" in engine.description
    assert fake_provider.received_options == [{"use_tf32": "0"}] * 4
    networks.assert_matches_reference(engine, model_paths)


def test_incorrect_output_fails_self_check(fake_provider, model_paths):
    fake_provider.output_error = 0.004
    with pytest.raises(CheckError, match=r"CUDA provider.* by 0\.004"):
        networks.open_policy(model_paths, backend="cuda")


def test_implicit_cpu_fallback_is_rejected(fake_provider, model_paths):
    fake_provider.can_initialise = False
    with pytest.raises(InputError, match=r"fails to initialise.*cuDNN"):
        networks.open_policy(model_paths, backend="cuda")
