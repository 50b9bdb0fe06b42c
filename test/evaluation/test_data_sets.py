"""`sonic eval` on many clips and several models: listing, resuming, batching, and lost workers."""

import contextlib
import fcntl
import itertools
import json
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from evaluation.cli_runner import get_error_message, run_eval, run_sonic
from inference import networks

from sonic_ros.cli.commands import eval as eval_command
from sonic_ros.errors import CheckError
from sonic_ros.evaluation.dispatch import Dispatcher
from sonic_ros.evaluation.episode import Episode
from sonic_ros.evaluation.html_table import HtmlRow, render_table
from sonic_ros.evaluation.pools.pool import Message
from sonic_ros.evaluation.protocols import track_clip
from sonic_ros.evaluation.run_table import Run
from sonic_ros.evaluation.runner import Evaluation
from sonic_ros.evaluation.task import Task, TaskResult
from sonic_ros.motion.derive import compute_motion_qpos
from sonic_ros.motion.load import load_clips
from sonic_ros.pipeline.controller import Controller
from sonic_ros.pipeline.settings import Settings
from sonic_ros.policy.loader import load_model_spec
from sonic_ros.policy.model import CONFIG_FILENAME, STARTER_DIRECTORY, find_model

TIMEOUT = 120  # s
SHORT_RUN = ("--start", "clip", "--seconds", 0.1)
CLIP_COUNT = 8
# Logs each run, and blocks its process at the start of its third, once, until the test kills it.
STAGE_SOURCE = """
import contextlib, os, pathlib, time
from sonic_ros.pipeline.stage import Stage

class BlockingStage(Stage):
    def __init__(self, options):
        super().__init__(options)
        directory = pathlib.Path(__file__).parent
        with (directory / "starts").open("a") as file:
            file.write(f"{os.getpid()}\\n")
        with contextlib.suppress(FileNotFoundError):
            if (directory / "starts").read_text().split().count(str(os.getpid())) >= 3:
                (directory / "armed").rename(directory / f"blocked.{os.getpid()}")
                time.sleep(600)
"""


@pytest.fixture(autouse=True)
def omit_plots(monkeypatch):
    """Each takes half a second. test_eval.py checks them."""
    monkeypatch.setattr(eval_command, "MAX_PLOTTED_RUNS", 0)


@pytest.fixture(scope="module")
def wave_qpos():
    return compute_motion_qpos(load_clips("wave")[0])


def write_clip(path, qpos):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, qpos=qpos, fps=50)
    return path


@pytest.fixture(scope="module")
def clip_directory(tmp_path_factory, wave_qpos):
    """Clips of different lengths, so that the members of a batch change."""
    directory = tmp_path_factory.mktemp("clips")
    for index in range(CLIP_COUNT):
        write_clip(directory / f"{index}.npz", wave_qpos[60 + 5 * index :][: 8 + 3 * index % 7])
    return directory


@pytest.fixture(scope="module")
def random_model(tmp_path_factory):
    """A small model with SONIC's architecture, which can be batched."""
    directory = tmp_path_factory.mktemp("model")
    for role in networks.ROLES:
        networks.save_model(networks.build_small_model(role), directory / f"model_{role}.onnx")
    shutil.copy(STARTER_DIRECTORY / CONFIG_FILENAME, directory)
    return directory


def read_rows(output_directory):
    """Return the rows in a fixed order, without the only key that depends on timing."""
    rows = map(json.loads, (output_directory / "results.jsonl").read_text().splitlines())
    return sorted((row | {"realtime_factor": 0} for row in rows), key=lambda row: (row["name"], row["model"]))


def list_names(result):
    return [run["name"] for run in result["runs"]]


def test_directory_is_searched_at_any_depth_with_unique_names(tmp_path, wave_qpos):
    for name in ("a/walk.npz", "a/1/2/3/4/walk.npz", "a/.hidden/walk.npz", "b/walk.npz", "b/run.npz"):
        write_clip(tmp_path / name, wave_qpos[:8])
    (tmp_path / "a/1/cycle").symlink_to(tmp_path / "a")
    (tmp_path / "b/run.csv").write_text("not a clip")
    result = run_eval("--motion", tmp_path / "a", tmp_path / "b", *SHORT_RUN, expected_status=1)
    expected = ["1/2/3/4/walk", f"{tmp_path}/a/walk.npz", "run.csv", "run.npz", f"{tmp_path}/b/walk.npz"]
    assert list_names(result) == expected
    assert [run["success"] for run in result["runs"]] == [True, True, False, True, True]
    assert "run.csv" in result["runs"][2]["error"]


def test_text_file_lists_clips_in_order(tmp_path, clip_directory, wave_qpos):
    write_clip(tmp_path / "sub/z.npz", wave_qpos[:8])
    list_path = tmp_path / "clips.txt"
    list_path.write_text(f"# comment\nsub/z.npz\r\n\nmissing.npz\n{clip_directory}/1.npz\nsub/z.npz")
    result = run_eval("--motion", list_path, *SHORT_RUN, expected_status=1)
    assert list_names(result) == ["sub/z", "missing", "1", "sub/z #2"]
    assert result["error_count"] == 1


def test_file_of_several_clips_gives_one_row_each_and_resumes(tmp_path, wave_qpos):
    clips = {name: {"qpos": wave_qpos[start:][:8], "fps": 50} for name, start in (("x", 0), ("y", 20))}
    (tmp_path / "library.pkl").write_bytes(pickle.dumps(clips))
    arguments = ("--motion", tmp_path / "library.pkl", *SHORT_RUN, "--output", tmp_path / "output")
    result = run_eval(*arguments)
    assert list_names(result) == ["library/x", "library/y"]
    assert run_eval(*arguments) == result
    assert len(read_rows(tmp_path / "output")) == 2


def test_resume_replaces_partial_line_and_retries_errors_on_request(tmp_path, wave_qpos):
    for name in "abc":
        write_clip(tmp_path / f"clips/{name}.npz", wave_qpos[:8])
    (tmp_path / "clips/a.npz").write_bytes(b"PK corrupt")
    arguments = ("--motion", tmp_path / "clips", *SHORT_RUN, "--output", tmp_path)
    result = run_eval(*arguments, expected_status=1)
    assert json.loads((tmp_path / "summary.json").read_text()) | {"runs": result["runs"]} == result
    assert "2 of 3" in (tmp_path / "report.html").read_text()
    expected = read_rows(tmp_path)
    results_path = tmp_path / "results.jsonl"
    content = results_path.read_bytes()
    results_path.write_bytes(content[:-30])
    run_eval(*arguments, expected_status=1)
    assert read_rows(tmp_path) == expected
    assert results_path.read_bytes().splitlines()[:2] == content.splitlines()[:2]
    write_clip(tmp_path / "clips/a.npz", wave_qpos[:8])  # an edited clip runs again without the option
    rows = list(map(json.loads, content.splitlines()))
    rows[1] |= {"success": False, "error": "its worker died", "clip_hash": ""}
    results_path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    run_eval(*arguments, expected_status=1)
    assert [row["success"] for row in read_rows(tmp_path)] == [True, False, True]
    run_eval(*arguments, "--retry-errors")
    assert [row["success"] for row in read_rows(tmp_path)] == [True] * 3


def test_output_refuses_other_model_conditions_and_second_writer(tmp_path, random_model):
    model_directory = shutil.copytree(random_model, tmp_path / "model")
    arguments = ("eval", "--model", model_directory, "--motion", "wave", *SHORT_RUN, "--output", tmp_path)
    assert run_sonic(*arguments).status == 0
    content = (tmp_path / "results.jsonl").read_text()
    assert "conditions.push is 0.5, and was 0.0" in get_error_message(*arguments, "--push", 0.5)
    with (tmp_path / ".lock").open() as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        assert "another `sonic eval`" in get_error_message(*arguments)
    (tmp_path / "results.jsonl").write_text(content + "{}\n")
    assert "line 2 is not the row" in get_error_message(*arguments)
    networks.save_model(networks.build_small_model("decoder", seed=1), model_directory / "model_decoder.onnx")
    assert f"models.{model_directory} is" in get_error_message(*arguments)
    assert (tmp_path / "results.jsonl").read_text() == content + "{}\n"


def test_second_model_is_compared_with_first(tmp_path, random_model):
    arguments = ("--model", "starter", "--model", random_model, "--motion", "wave", "squat", "--seconds", 1)
    result = run_eval(*arguments, "--output", tmp_path, expected_status=1)
    assert [(model["model"], model["success_rate"]) for model in result["models"]] == [
        ("starter", 1),
        (str(random_model), 0),
    ]
    (comparison,) = result["comparisons"]
    assert (comparison["worse"], comparison["differences"]["success"]["difference"]) == (
        ["wave", "squat"],
        -1,
    )
    assert "0 better, 2 worse" in (tmp_path / "report.html").read_text()
    assert (
        "Worse: wave, squat"
        in run_sonic("eval", "--backend", "onnxruntime", *arguments, "--output", tmp_path).stdout
    )


def test_termination_fails_run_only_with_require_tracking(tmp_path, wave_qpos):
    qpos = wave_qpos[:20].copy()
    qpos[10:, 2] += 0.27  # which the policy does not observe
    arguments = ("--motion", write_clip(tmp_path / "raised.npz", qpos), "--start", "clip", "--seconds", 0.3)
    result = run_eval(*arguments)
    assert (result["tracking_success"], result["progress"]) == (False, pytest.approx(10 / 15))
    assert (
        "height error" in run_eval(*arguments, "--require-tracking", expected_status=1)["runs"][0]["failure"]
    )


def test_encoder_mode_selects_branch(random_model):
    arguments = ("--model", random_model, "--motion", "wave", *SHORT_RUN)
    results = [
        run_eval(*arguments, *options)
        for options in ((), ("--encoder-mode", 0), ("--encoder-mode", "teleop"))
    ]
    assert results[0]["joint_rms"] == results[1]["joint_rms"] != results[2]["joint_rms"]
    assert "has no smpl_joints" in get_error_message("eval", *arguments, "--encoder-mode", "smpl")


def test_params_file_overrides_components_file(tmp_path):
    components_path = tmp_path / "components.yaml"
    components_path.write_text("observation_builder: {parameters: {reference.blend_time: 0.3}}")
    params_path = tmp_path / "params.yaml"
    params_path.write_text("/**: {ros__parameters: {reference: {blend_time: 0.0}}}")
    options = (("--components", components_path), ("--params-file", params_path))
    components_rms, params_rms, combined_rms = (
        run_eval("--motion", "walk", "--seconds", 0.2, *arguments)["joint_rms"]
        for arguments in (*options, options[0] + options[1])
    )
    assert components_rms != params_rms == combined_rms


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--batch-size", 4, "--backend", "onnxruntime"], "one sample at a time"),
        (["--scheduler", "tcp://127.0.0.1:9", "--jobs", 2], "--jobs has no effect"),
        (["--retry-errors"], "--output"),
        (["--encoder-mode", "dance"], "g1 (0), teleop (1)"),
        (["--encoder-mode", "g1", "--velocity=0,0,0"], "only to clips"),
        (["--motion", "missing.txt"], "no such file"),
    ],
)
def test_invalid_option_is_rejected(options, expected_message):
    assert expected_message in get_error_message("eval", *options)


def test_long_table_keeps_names_as_text():
    name = "</script><!--<script>\x1b"
    page = "\n".join(render_table(("run", "outcome"), (HtmlRow((name, str(index))) for index in range(500))))
    rows = json.loads(re.search('<script type="application/json">(.*?)</script>', page, re.DOTALL)[1])
    assert (len(rows), rows[-1][0]) == (500, [r"</script><!--<script>\x1b", "499"])
    assert page.count("<script") == 2


def test_shared_robot_and_cached_start_match_own_robot():
    clip = load_clips("wave")[0]
    model_spec = load_model_spec(find_model("starter"))
    controller = Controller(model_spec, model_spec.open_engine("onnxruntime"), Settings(), lockstep=True)
    episode = Episode(controller)
    track_clip(episode, clip, 0.1)
    evaluation = Evaluation(files=model_spec.files, backend="onnxruntime", should_keep_traces=True)
    for _ in range(2):
        np.testing.assert_array_equal(
            evaluation.run(Task("", clip, 0.1)).trace.qpos, episode.build_trace().qpos
        )


@pytest.mark.parametrize("options", [("--start", "clip", "--noise", "--delay", 30), ()])
def test_batched_runs_agree_with_single_runs(clip_directory, options):
    arguments = (
        "--motion",
        *sorted(clip_directory.iterdir())[:3],
        "--backend",
        "cpu",
        "--seconds",
        0.14,
        *options,
    )
    single, batched = (run_eval(*arguments, "--batch-size", size)["runs"] for size in (1, 3))
    for expected, actual in zip(single, batched, strict=True):
        assert actual["backend"] != expected["backend"]
        for key in ("success", "tracking_success", "seconds", "joint_rms", "mpjpe", "mpjpe_world"):
            assert actual[key] == pytest.approx(expected[key], abs=1e-4)


def wait_until(get_value):
    deadline = time.monotonic() + TIMEOUT
    while time.monotonic() < deadline:
        value = get_value()
        if value:
            return value
        time.sleep(0.05)
    pytest.fail(f"The condition was not met within {TIMEOUT} s.")


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Scenario:
    """A batched evaluation with a user's stage, and the rows of an uninterrupted run in other batches."""

    def __init__(self, directory, model_directory, clip_directory):
        self.directory = directory
        self.output_directory = directory / "output"
        (directory / f"stage_{directory.name}.py").write_text(STAGE_SOURCE)
        components_path = directory / "components.yaml"
        components_path.write_text(f"blocker: {{plugin: 'stage_{directory.name}:BlockingStage'}}")
        self._arguments = ["eval", "--model", model_directory, "--motion", clip_directory, "--start", "clip"]
        self._arguments += ["--seconds", 0.14, "--noise", "--components", components_path, "--min-success", 0]
        assert run_sonic(*self._arguments, "--jobs", 1, "--batch-size", 5, "--output", directory).status == 0
        self.expected_rows = read_rows(directory)
        assert len({row["joint_rms"] for row in self.expected_rows}) == CLIP_COUNT
        (directory / "starts").unlink()
        (directory / "armed").touch()

    def get_arguments(self, *options):
        return list(
            map(str, [*self._arguments, "--batch-size", 2, "--output", self.output_directory, *options])
        )

    def wait_for_blocked_process(self):
        (path,) = wait_until(lambda: list(self.directory.glob("blocked.*")))
        return psutil.Process(int(path.suffix[1:]))

    def count_starts(self):
        return len((self.directory / "starts").read_text().split())


@pytest.fixture
def scenario(tmp_path, random_model, clip_directory, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return Scenario(tmp_path, random_model, clip_directory)


@contextlib.contextmanager
def start_module(*arguments):
    process = subprocess.Popen([sys.executable, "-m", *map(str, arguments)], start_new_session=True)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def run_with_killed_worker(scenario, *options):
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(lambda: scenario.wait_for_blocked_process().kill())
        assert run_sonic(*scenario.get_arguments(*options)).status == 0
        future.result()
    assert read_rows(scenario.output_directory) == scenario.expected_rows
    assert CLIP_COUNT < scenario.count_starts() <= CLIP_COUNT + 2  # only the batch of 2 was repeated


@pytest.mark.parametrize(("signal_number", "process_count"), [(signal.SIGKILL, 2), (signal.SIGINT, 1)])
def test_interrupted_run_resumes_with_same_rows(scenario, signal_number, process_count):
    with start_module("sonic_ros", *scenario.get_arguments("--jobs", process_count)) as process:
        worker = scenario.wait_for_blocked_process()
        results_path = scenario.output_directory / "results.jsonl"
        wait_until(lambda: results_path.stat().st_size)
        process.send_signal(signal_number)
        assert process.wait(TIMEOUT) == (130 if signal_number == signal.SIGINT else -signal.SIGKILL)
        wait_until(lambda: has_exited(worker))
    saved_count = len(read_rows(scenario.output_directory))
    start_count = scenario.count_starts()
    assert 0 < saved_count < CLIP_COUNT
    assert run_sonic(*scenario.get_arguments("--jobs", 1)).status == 0
    assert read_rows(scenario.output_directory) == scenario.expected_rows
    assert scenario.count_starts() - start_count == CLIP_COUNT - saved_count


def test_killed_local_worker_costs_only_unfinished_runs(scenario):
    run_with_killed_worker(scenario, "--jobs", 2)


def test_killed_dask_worker_costs_only_unfinished_runs(scenario):
    distributed = pytest.importorskip("distributed")
    loopback_options = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    with (
        distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        contextlib.ExitStack() as stack,
    ):
        for _ in range(2):
            worker_options = ("--nthreads", 1, "--no-nanny", *loopback_options)
            stack.enter_context(start_module("dask", "worker", cluster.scheduler_address, *worker_options))
        cluster.wait_for_workers(2, TIMEOUT)
        run_with_killed_worker(scenario, "--scheduler", cluster.scheduler_address)


class CrashingPool:
    """Loses its worker at each task whose name is in `crashing_names`."""

    def __init__(self, crashing_names):
        self._crashing_names = crashing_names

    def count_workers(self):
        return 1

    def submit_chunk(self, chunk):
        self._chunk = chunk

    def receive_messages(self):
        tasks = itertools.takewhile(lambda task: task.name not in self._crashing_names, self._chunk.tasks)
        return [Message(self._chunk.chunk_id, reply) for reply in (*map(TaskResult.from_task, tasks), None)]


def dispatch_names(names, crashing_names):
    runs = [Run("model", name, Task(name, None, run_id=index)) for index, name in enumerate(names)]
    evaluations = {"model": Evaluation(files=find_model("starter"), batch_size=4)}
    return list(Dispatcher(CrashingPool(crashing_names), evaluations, runs, len(runs)).iter_replies())


def test_task_that_always_crashes_its_worker_becomes_one_error():
    replies = dispatch_names("abcdefgh", "c")
    assert sorted(reply.name for reply in replies) == list("abcdefgh")
    assert [reply.name for reply in replies if reply.error] == ["c"]


def test_workers_that_always_crash_end_evaluation():
    with pytest.raises(CheckError, match="died without a result"):
        dispatch_names("abcdefgh", "abcdefgh")
