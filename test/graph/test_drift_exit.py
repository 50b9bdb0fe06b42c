"""The `drift` guard in `sonic sim`."""

from support.drifting import write_drifting_export


def test_drift_fails_simulation_of_fixed_duration(launch, tmp_path):
    model_path = write_drifting_export(tmp_path / "policy.onnx", 0.5)
    graph = launch("sim", "--lockstep", "--model", str(model_path), "--duration", "6")
    assert graph.wait_for_exit() == 1
    assert "The run failed: drift: halted, because the robot has travelled" in graph.read_output()
