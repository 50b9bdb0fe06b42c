"""Stored and synthetic recordings."""

import contextlib
import json
import subprocess

import numpy as np
from rclpy.serialization import serialize_message

from sonic_ros.msg import Tick
from sonic_ros.nodes.monitor.channels import build_message_definition
from sonic_ros.nodes.support.messages import fill_message
from sonic_ros.recording.fault_search import FaultSearch
from sonic_ros.recording.frame_reader import FrameReader
from sonic_ros.recording.layout import TICK_TYPE
from sonic_ros.recording.writer import LogWriter
from sonic_ros.robot.serialization import LowState
from support.browser import find_free_port, find_url
from support.graph import SONIC_PROGRAM
from support.paths import ROOT

FORMAT_1 = ROOT / "test/recordings/format_1.mcap"
FORMAT_2 = ROOT / "test/recordings/format_2.mcap"


def write_ticks(path, ticks, model="zero"):
    """Write a recording with one policy tick for each mapping of `Tick` fields, and return `path`."""
    options = {"model": model, "backend": "auto", "obs_config": "", "motion": ""}
    writer = LogWriter(path, {"options": json.dumps(options), "parameters": '{"guards.action_limit": 20.0}'})
    writer.declare_channel("/tick", TICK_TYPE, build_message_definition(Tick))
    for index, fields in enumerate(ticks):
        defaults = {"tick": index, "state": "active", "policy_ran": True, "lowstate": LowState().serialize()}
        writer.write_message("/tick", index, serialize_message(fill_message(Tick(), defaults | fields)))
    writer.close()
    return path


@contextlib.contextmanager
def start_view_command(*arguments):
    """Start `sonic view` on a free port, and yield the process and the URL that it printed."""
    command = [*SONIC_PROGRAM, "view", *map(str, arguments), "--viewer-port", str(find_free_port())]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = find_url(process.stdout.readline())
            assert url
            yield process, url
        finally:
            process.kill()


def search_faults(path):
    """Return the completed `FaultSearch` of a recording."""
    search = FaultSearch(FrameReader(path))
    search.find_faults()
    return search


def read_rows(path):
    """Return the numeric rows of an exported CSV file."""
    return np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2)
