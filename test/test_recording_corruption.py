"""Corrupt bytes are reported, and only their chunk is lost. Truncation is reported, but is not an error."""

import json
import re
import struct
import tracemalloc

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.writer import CompressionType, Writer

from sonic_ros.cli.main import main
from sonic_ros.errors import InputError
from sonic_ros.recording import writer
from sonic_ros.recording.log import LogReader
from support.recordings import FORMAT_1, FORMAT_2, read_rows, write_ticks

parametrize_formats = pytest.mark.parametrize("source", [FORMAT_1, FORMAT_2], ids=["format_1", "format_2"])


def get_chunk_indexes(path):
    with path.open("rb") as file:
        return make_reader(file).get_summary().chunk_indexes


def read_tick_numbers(path):
    return [tick.tick for tick in LogReader(path).read_ticks()]


def write_corrupt_copy(source, path, offset, length=None):
    """Copy the first `length` bytes of `source`, with one bit of the byte at `offset` flipped."""
    content = bytearray(source.read_bytes()[:length])
    content[offset] ^= 1 << offset % 8
    path.write_bytes(content)
    return path


@pytest.fixture
def small_recording(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_CHUNK_BYTES", 4000)
    return write_ticks(tmp_path / "small.mcap", [{}] * 6)


@parametrize_formats
@pytest.mark.parametrize("chunk_index", [0, -2, -1])
def test_corrupt_chunk_is_reported_and_other_chunks_are_exported(tmp_path, capsys, source, chunk_index):
    chunk = get_chunk_indexes(source)[chunk_index]
    path = write_corrupt_copy(
        source, tmp_path / "log.mcap", chunk.chunk_start_offset + chunk.chunk_length // 2
    )
    with source.open("rb") as file:
        # The intact index gives the chunk's tick count.
        summary = make_reader(file).get_summary()
        (tick_channel_id,) = [
            channel_id for channel_id, channel in summary.channels.items() if channel.topic.endswith("tick")
        ]
        file.seek(chunk.message_index_offsets[tick_channel_id] + 11)
        lost_count = struct.unpack("<I", file.read(4))[0] // 16
    lost_ticks = sorted(set(read_tick_numbers(source)) - set(read_tick_numbers(path)))
    assert len(lost_ticks) == lost_count
    expected_message = f"ticks {lost_ticks[0]} to {lost_ticks[-1]} are missing ({lost_count} ticks"

    assert main(["replay", str(path)]) == 2
    output = capsys.readouterr()
    assert expected_message in output.err
    assert "DIFFER" not in output.out
    assert main(["convert", str(path), str(tmp_path / "logs")]) == 2
    assert expected_message in capsys.readouterr().err
    is_kept = [tick.tick not in lost_ticks for tick in LogReader(source).read_ticks() if tick.policy_ran]
    if not any(is_kept):
        assert not (tmp_path / "logs").exists()
        return
    assert expected_message in json.loads((tmp_path / "logs/metadata.json").read_text())["missing"][0]
    assert main(["convert", str(source), str(tmp_path / "intact")]) == 0
    for name in ("q.csv", "action.csv", "torso_accel.csv"):
        rows = read_rows(tmp_path / "logs" / name)[:, 2:]
        expected = read_rows(tmp_path / "intact" / name)[is_kept, 2:]
        if chunk_index:  # the first row of a recording has no previous action
            np.testing.assert_array_equal(np.where(np.isnan(rows), expected, rows), expected)
        assert len(rows) == len(expected)


@pytest.mark.parametrize("is_finished", [True, False])
def test_corrupt_byte_is_detected_in_every_part_of_the_file(tmp_path, small_recording, is_finished):
    chunks = get_chunk_indexes(small_recording)
    last_chunk = chunks[-1]
    length = (
        None
        if is_finished
        else last_chunk.chunk_start_offset + last_chunk.chunk_length + last_chunk.message_index_length
    )
    content = small_recording.read_bytes()[:length]
    # Without the data section's CRC, a flipped bit that zstd ignores is not detected, and changes nothing.
    zstd_offsets = {
        offset
        for chunk in chunks
        for offset in range(chunk.chunk_start_offset + 53, chunk.chunk_start_offset + chunk.chunk_length)
    }
    # The first 64 bytes hold the length fields of the header and of the metadata.
    for offset in [*range(64), *range(64, len(content), 13), *range(len(content) - 40, len(content))]:
        log = LogReader(write_corrupt_copy(small_recording, tmp_path / "log.mcap", offset, length))
        tick_count = len(list(log.read_ticks()))
        assert tick_count >= 4, offset
        assert not (log.is_truncated and is_finished), offset
        is_undetectable = not is_finished and offset in zstd_offsets and tick_count == 6
        assert log.losses.is_corrupt or is_undetectable, offset


def test_truncation_at_any_offset_is_not_corruption(tmp_path, small_recording):
    content = small_recording.read_bytes()
    chunks = get_chunk_indexes(small_recording)
    for length in [*range(chunks[0].chunk_start_offset, len(content), 17), len(content) - 1]:
        (tmp_path / "log.mcap").write_bytes(content[:length])
        log = LogReader(tmp_path / "log.mcap")
        end_times = [
            chunk.message_end_time
            for chunk in chunks
            if chunk.chunk_start_offset + chunk.chunk_length <= length
        ]
        assert len(list(log.read_ticks())) == max(end_times, default=-1) + 1
        assert log.is_truncated and not log.losses.is_corrupt, length


@parametrize_formats
def test_truncated_file_is_converted_with_warning(tmp_path, capsys, source):
    (tmp_path / "log.mcap").write_bytes(
        source.read_bytes()[: get_chunk_indexes(source)[-1].chunk_start_offset + 99]
    )
    assert main(["convert", str(tmp_path / "log.mcap"), str(tmp_path / "logs")]) == 0
    assert re.search(r"truncated after tick \d+", capsys.readouterr().out)


@parametrize_formats
@pytest.mark.parametrize("field_offset", [1, 25, 45], ids=["record", "uncompressed", "compressed"])
@pytest.mark.parametrize("length", [3 * 2**30, 2**63])
def test_corrupt_length_causes_bounded_allocation(tmp_path, source, field_offset, length):
    content = bytearray(source.read_bytes())
    struct.pack_into("<Q", content, get_chunk_indexes(source)[1].chunk_start_offset + field_offset, length)
    (tmp_path / "log.mcap").write_bytes(content)
    tracemalloc.start()
    try:
        log = LogReader(tmp_path / "log.mcap")
        *_, last_tick = (tick.tick for tick in log.read_ticks())
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()
    assert last_tick == read_tick_numbers(source)[-1]
    with pytest.raises(InputError, match=r"ticks \d+ to \d+ are missing"):
        log.require_no_corruption("")


@parametrize_formats
def test_corrupt_metadata_loses_no_tick(tmp_path, capsys, source):
    path = write_corrupt_copy(source, tmp_path / "log.mcap", source.read_bytes().index(b"options"))
    assert read_tick_numbers(path) == read_tick_numbers(source)
    assert main(["replay", str(path)]) == 2
    assert "Specify it with --model" in capsys.readouterr().err
    assert main(["replay", str(path), "--model", "zero"]) == 2
    output = capsys.readouterr()
    assert "are reproduced" in output.out
    assert "no tick is missing. The metadata is corrupt" in output.err


def test_ticks_that_were_never_recorded_are_listed(tmp_path, capsys):
    path = write_ticks(tmp_path / "log.mcap", [{"tick": 5}, {"tick": 9}])
    assert main(["convert", str(path), str(tmp_path / "logs")]) == 0
    assert "ticks 6 to 8 are missing" in capsys.readouterr().out


@pytest.mark.parametrize(
    "writer_options",
    [{"compression": CompressionType.LZ4}, {"compression": CompressionType.NONE}, {"use_chunking": False}],
)
def test_recording_rewritten_by_another_tool_is_intact(tmp_path, small_recording, writer_options):
    with small_recording.open("rb") as source, (tmp_path / "log.mcap").open("wb") as target:
        reader = make_reader(source)
        rewriter = Writer(target, **writer_options)
        rewriter.start("ros2")
        for record in reader.iter_metadata():
            rewriter.add_metadata(record.name, record.metadata)
        schema, channel, _ = next(reader.iter_messages())
        rewriter.register_channel(
            channel.topic, "cdr", rewriter.register_schema(schema.name, "ros2msg", schema.data)
        )
        for *_, message in reader.iter_messages():
            rewriter.add_message(channel.id, message.log_time, message.data, message.publish_time)
        rewriter.finish()
    log = LogReader(tmp_path / "log.mcap")
    assert len(list(log.read_ticks())) == 6
    assert not log.losses.is_corrupt and not log.is_truncated
