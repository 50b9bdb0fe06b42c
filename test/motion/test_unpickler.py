"""The interpreter for pickles of plain data."""

import collections
import io
import pickle
import random
import zipfile
import zlib

import joblib
import numpy as np
import pytest
from motion.clips import UnpickleDetector, assert_clip_matches, build_npz_arrays, create_walk_qpos

from sonic_ros.errors import InputError
from sonic_ros.motion import limits
from sonic_ros.motion.containers import pickle_reader, unpickler
from sonic_ros.motion.containers.pickle_reader import read_pickle
from sonic_ros.motion.containers.unpickler import load_plain_data
from sonic_ros.motion.formats import registry
from sonic_ros.motion.load import load_clips

ARRAY = np.arange(24.0).reshape(2, 3, 4)
PLAIN_VALUES = {
    "scalars": [None, True, False, 0, 255, 70000, -5, 2**70, 1.5, "é" * 300],
    "floats": [index / 7 for index in range(2500)],
    "tuples": ((), (1,), (1.0, 2.0), (1, 2, 3), (1, 2, 3, 4)),
    7: collections.OrderedDict(a=1),
    "arrays": [
        ARRAY,
        ARRAY,
        ARRAY.astype(">f4"),
        np.asfortranarray(ARRAY),
        ARRAY.transpose(1, 0, 2),
        ARRAY[:0],
    ],
    "other dtypes": [ARRAY > 3, ARRAY.astype("i2"), np.array(["left", "right"])],
    "numpy scalars": [np.float32(30), np.int64(50), np.str_("walk")],
}


def assert_equals_plain_values(actual):
    assert list(actual) == list(PLAIN_VALUES)
    np.testing.assert_equal(actual, PLAIN_VALUES)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_data_round_trips(protocol):
    assert_equals_plain_values(load_plain_data(pickle.dumps(PLAIN_VALUES, protocol)))


def test_numpy_1_module_names_are_accepted():
    content = pickle.dumps(ARRAY, 2).replace(b"numpy._core.", b"numpy.core.")
    assert b"numpy.core.multiarray" in content
    np.testing.assert_array_equal(load_plain_data(content), ARRAY)


@pytest.mark.parametrize("compression", [0, "zlib", "gzip", "bz2", "lzma", "xz", "lz4"])
def test_joblib_file_round_trips(tmp_path, compression):
    joblib.dump([PLAIN_VALUES, np.array(["a", 1], object), 5], tmp_path / "a.pkl", compress=compression)
    values, objects, last_value = read_pickle(tmp_path / "a.pkl", is_trusted=False)
    assert_equals_plain_values(values)
    assert (objects, last_value) == (["a", 1], 5)


@pytest.mark.parametrize(
    ("value", "expected_error"),
    [
        (np.zeros(2, "f4,f4"), "neither numbers nor strings"),
        (np.zeros((2, 2), object), "more than one dimension"),
        (np.ma.zeros(2), "it refers to numpy.ma"),
        ({(1, 2): 3}, "neither a string nor an integer"),
        ({1, 2}, "opcode"),
        (print, "it refers to builtins.print"),
    ],
)
def test_other_data_is_refused(value, expected_error):
    with pytest.raises(pickle.UnpicklingError, match=expected_error):
        load_plain_data(pickle.dumps(value))


@pytest.mark.parametrize("file_name", ["a.pkl", "a.npy", "a.npz"])
def test_object_array_executes_no_code(tmp_path, file_name):
    objects = np.array([UnpickleDetector(tmp_path / "unpickled")])
    joblib.dump({"qpos": objects}, tmp_path / "a.pkl")
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", qpos=objects)
    with pytest.raises(InputError, match="--trust-pickle"):
        load_clips(tmp_path / file_name)
    assert not (tmp_path / "unpickled").exists()


def test_refused_joint_names_leave_order_to_stored_bodies(tmp_path, caplog):
    qpos = create_walk_qpos()
    names = np.array([UnpickleDetector(tmp_path / "unpickled")])
    np.savez(tmp_path / "a.npz", fps=50, joint_names=names, **build_npz_arrays(qpos, "isaaclab"))
    assert_clip_matches(load_clips(tmp_path / "a.npz")[0], qpos)
    assert "`joint_names` is ignored" in caplog.text
    assert not (tmp_path / "unpickled").exists()


def test_corrupt_pickle_raises_only_unpickling_error():
    values = {key: value for key, value in PLAIN_VALUES.items() if key not in ("floats", "scalars")}
    stream = io.BytesIO()
    joblib.dump(values, stream)
    originals = [stream.getvalue(), pickle.dumps(values, 2), pickle.dumps(values, 5)]
    rng = random.Random(0)
    rejection_count = 0
    for _ in range(3000):
        content = bytearray(rng.choice(originals))
        for _ in range(rng.randint(1, 3)):
            content[rng.randrange(len(content))] = rng.choice(content)
        try:
            load_plain_data(bytes(content))
        except pickle.UnpicklingError:
            rejection_count += 1
    assert rejection_count > 1000


def test_stated_sizes_allocate_nothing():
    assert load_plain_data(pickle.PROTO + b"\x02N" + pickle.LONG_BINPUT + b"\xff" * 4 + pickle.STOP) is None
    with pytest.raises(pickle.UnpicklingError, match="truncated"):
        load_plain_data(pickle.PROTO + b"\x05" + pickle.BYTEARRAY8 + b"\xff" * 7 + b"\x00")


def test_npy_header_that_exceeds_its_data_is_rejected(tmp_path):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        stream, {"descr": "<f8", "fortran_order": False, "shape": (10**9, 36)}
    )
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("qpos.npy", stream.getvalue())
    with pytest.raises(InputError, match="not a numpy array"):
        load_clips(tmp_path / "a.npz")


@pytest.mark.parametrize(("limit_name", "value"), [("MAX_OPCODE_COUNT", None), ("MAX_ITEM_COUNT", 1.0)])
def test_value_count_is_limited(monkeypatch, limit_name, value):
    monkeypatch.setattr(unpickler, limit_name, 100)
    with pytest.raises(pickle.UnpicklingError, match="more than 100"):
        load_plain_data(pickle.dumps([value] * 101))


def test_decompressed_size_is_limited(tmp_path, monkeypatch):
    for module in (limits, pickle_reader):
        monkeypatch.setattr(module, "MAX_FILE_BYTES", 10000)
    (tmp_path / "a.pkl").write_bytes(zlib.compress(pickle.dumps(bytes(10**6))))
    with pytest.raises(InputError, match="the limit is"):
        load_clips(tmp_path / "a.pkl")


def test_repeatedly_nested_list_is_not_expanded(tmp_path):
    nested_list = [0.0] * 1000
    for _ in range(4):
        nested_list = [nested_list] * 1000
        for frames in (nested_list, [[0.0] * 35, nested_list]):
            (tmp_path / "a.pkl").write_bytes(pickle.dumps({"loop_mode": 0, "fps": 30, "frames": frames}))
            with pytest.raises(InputError, match="`frames`"):
                load_clips(tmp_path / "a.pkl")


def test_total_duration_of_one_file_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "MAX_FILE_SECONDS", 5)
    clip = {"fps": 50, "qpos": create_walk_qpos()}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(dict.fromkeys("abc", clip)))
    with pytest.raises(InputError, match="limit of 5 s"):
        load_clips(tmp_path / "a.pkl")
