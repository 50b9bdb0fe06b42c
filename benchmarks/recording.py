"""What recording costs the monitor, and how quickly `sonic view` reads an hour."""

import signal
import struct
import tempfile
import time
from pathlib import Path

import numpy as np
from mcap.reader import make_reader

from benchmarks.common import SEED, format_percentiles, launch_graph, print_row
from sonic_ros.nodes.monitor.channels import declare_channels
from sonic_ros.recording.fault_search import FaultSearch
from sonic_ros.recording.frame_reader import FrameReader
from sonic_ros.recording.layout import get_channel_topic
from sonic_ros.recording.log import LogReader
from sonic_ros.recording.writer import LogWriter

MEASUREMENT_DURATION = 6.0  # s
HOUR_TICK_COUNT = 180_000
TICK_PERIOD_NS = 20_000_000
PLOT_FRAME_COUNT = 200  # the default window


def measure_monitor(label, *arguments):
    """Print the monitor's CPU use while the starter walks in real time."""
    with launch_graph("sim", "--headless", "--motion", "walk", *arguments) as graph:
        graph.wait_for_state("active")
        monitor = graph.find_child("monitor")
        start_time = sum(monitor.cpu_times()[:2])
        time.sleep(MEASUREMENT_DURATION)
        cpu_fraction = (sum(monitor.cpu_times()[:2]) - start_time) / MEASUREMENT_DURATION
        print_row(f"The monitor, {label}", f"{cpu_fraction:.1%} of a core")
        graph.wait_for_exit(signal.SIGINT)


def write_hour(source_path, path):
    """Repeat a recording's messages for an hour, with consecutive tick numbers."""
    with source_path.open("rb") as file:
        entries = make_reader(file).iter_messages(log_time_order=False)
        messages = [(channel.topic, message.data) for _, channel, message in entries]
    writer = LogWriter(path, LogReader(source_path).metadata)
    declare_channels(writer)
    tick_topic = get_channel_topic("tick")
    tick_count = 0
    while tick_count < HOUR_TICK_COUNT:
        for topic, data in messages[len(messages) // 2 :]:  # the policy runs in the second half
            if topic == tick_topic:
                tick_count += 1
                data = data[:4] + struct.pack("<Q", tick_count) + data[12:]
            writer.write_message(topic, tick_count * TICK_PERIOD_NS, data)
    writer.close()


def measure_reader(path):
    """Print the durations of what the page does with a recording that is in the page cache."""
    start_time = time.perf_counter()
    reader = FrameReader(path)
    print_row("An hour's recording: index", f"{time.perf_counter() - start_time:.1f} s")
    seek_durations = []
    plot_durations = []
    for index in np.random.default_rng(SEED).integers(0, HOUR_TICK_COUNT - PLOT_FRAME_COUNT, 30).tolist():
        start_time = time.perf_counter()
        reader.read_frame(index)
        seek_durations.append(time.perf_counter() - start_time)
        for offset in range(PLOT_FRAME_COUNT):
            reader.read_frame(index + offset)
        plot_durations.append(time.perf_counter() - start_time)
    print_row("An hour's recording: read a random tick", format_percentiles(seek_durations))
    print_row("An hour's recording: read its plot", format_percentiles(plot_durations))
    start_time = time.perf_counter()
    FaultSearch(reader).find_faults()
    print_row(
        "An hour's recording: find the faults",
        f"{time.perf_counter() - start_time:.1f} s",
        "in the background",
    )


def main():
    with tempfile.TemporaryDirectory() as directory:
        run_path = Path(directory, "run.mcap")
        hour_path = Path(directory, "hour.mcap")
        measure_monitor("keeping the last 30 s")
        measure_monitor("recording the whole run", "--record", run_path)
        write_hour(run_path, hour_path)
        print_row(
            "An hour's recording: size", f"{hour_path.stat().st_size / 1e6:.0f} MB", "the starter, walking"
        )
        measure_reader(hour_path)


if __name__ == "__main__":
    main()
