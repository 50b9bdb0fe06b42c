"""A planner behind a simulated link, and the fingerprint of a hosted policy."""

import contextlib
import math
import random
import shutil

import onnx
import pytest

from sonic_ros import Controller
from sonic_ros.errors import CommandRejectedError
from sonic_ros.evaluation.episode import Episode
from sonic_ros.launching.loading import load_model
from sonic_ros.launching.options import Options
from sonic_ros.planning.planner import Planner, PlannerServer, PlannerSpec, read_planner_spec
from sonic_ros.policy.model import STARTER_DIRECTORY
from support.rig import attach_planner

PACKET_BYTES = 1400


class HostedPlannerRig:
    """The starter, whose requests and plans each take `delay_ticks`, and are lost with any of their packets."""

    def __init__(self, *, loss_fraction=0.0, delay_ticks=1, seed=0):
        self.controller = Controller.load("starter", planner="none")
        self.episode = Episode(self.controller)
        self.planned_ticks = []  # of each request for which the network ran
        self.request_count = 0
        self._loss_fraction = loss_fraction
        self._delay_ticks = delay_ticks
        self._rng = random.Random(seed)
        self._pending_messages = []
        spec = read_planner_spec(STARTER_DIRECTORY / "planner.onnx")
        self._planner = Planner.from_file(STARTER_DIRECTORY / "planner.onnx", spec)
        self._server = PlannerServer(self, spec)
        self._scheduler = attach_planner(self.controller, PlannerSpec(), self._send_request)
        self._scheduler.resend_request = self._send_request

    def compute_plan(self, request):
        self.planned_ticks.append(request.tick)
        return self._planner.compute_plan(request)

    def _transmit_message(self, byte_count, on_arrival):
        if all(
            self._rng.random() >= self._loss_fraction
            for _ in range(max(1, math.ceil(byte_count / PACKET_BYTES)))
        ):
            self._pending_messages.append((self.controller.tick + self._delay_ticks, on_arrival))

    def _send_request(self, request):
        self.request_count += 1
        self._transmit_message(
            request.context.nbytes, lambda: self._send_plan(self._server.compute_plan(request))
        )

    def _send_plan(self, plan):
        self._transmit_message(plan.rows.nbytes, lambda: self._scheduler.receive_plan(plan))

    def run_walk(self, duration, *velocity):
        for _ in range(round(duration * 50)):
            while self._pending_messages and self._pending_messages[0][0] <= self.controller.tick:
                self._pending_messages.pop(0)[1]()
            with contextlib.suppress(CommandRejectedError):
                self.controller.walk(*velocity)
            self.episode.step()
        return self.episode.compute_result()


@pytest.mark.parametrize("seed", [0, 1])
def test_speed_is_kept_at_10_percent_packet_loss(seed):
    result = HostedPlannerRig(loss_fraction=0.1, seed=seed).run_walk(11, 0.4, 0.0, 0.3)
    print(result.velocity)
    assert not result.fell
    assert result.velocity[0] > 0.9 * 0.4
    assert result.velocity[2] > 0.9 * 0.3


def test_repeated_request_is_planned_once():
    rig = HostedPlannerRig(delay_ticks=5)
    rig.run_walk(3, 0.4, 0.0, 0.3)
    assert rig.request_count > 3 * len(rig.planned_ticks) > 0
    assert len(set(rig.planned_ticks)) == len(rig.planned_ticks)


def test_local_planner_request_is_not_repeated():
    controller = Controller.load("starter", planner="none")
    requests = []
    attach_planner(controller, PlannerSpec(), requests.append)
    episode = Episode(controller)
    controller.walk(0.4)
    for _ in range(20):
        episode.step()
    assert len(requests) == 1


def test_gait_that_hosted_planner_lacks_is_reported():
    rig = HostedPlannerRig()
    rig.controller.settings.cmd_vel.max_forward = 3.0
    rig.run_walk(0.6, 3.0)
    assert any("has no mode run" in warning for warning in rig.controller.get_warnings())


def test_fingerprint_covers_external_weights(tmp_path):
    model_directory = shutil.copytree(
        STARTER_DIRECTORY, tmp_path / "model", ignore=shutil.ignore_patterns("clips")
    )
    decoder_path = model_directory / "model_decoder.onnx"
    onnx.save(onnx.load(decoder_path), decoder_path, save_as_external_data=True, location="weights.bin")
    copied_directory = shutil.copytree(model_directory, tmp_path / "copy")

    def compute_fingerprint(directory):
        return load_model(Options(model=str(directory))).spec.compute_fingerprint()

    assert compute_fingerprint(copied_directory) == compute_fingerprint(model_directory)
    weights = bytearray((copied_directory / "weights.bin").read_bytes())
    weights[len(weights) // 2] ^= 1
    (copied_directory / "weights.bin").write_bytes(weights)
    assert compute_fingerprint(copied_directory) != compute_fingerprint(model_directory)
