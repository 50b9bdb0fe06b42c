"""Interprets a pickle of plain data, without importing or calling anything that the pickle names.

`pickle.Unpickler` with a restricted `find_class` would still pass the file's values to numpy's `__setstate__`,
allocate whatever size the file states, and fail on joblib's inline arrays. This interpreter implements only the
opcodes of protocols 2 to 5 that build None, numbers, strings, bytes, lists, tuples and dicts. It recognises numpy's
and joblib's constructors by name, and builds their arrays as read-only views of the input. An array of dtype
object becomes a list, or its only element if it has no dimension.
"""

import functools
import math
import pickle
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_OPCODE_COUNT = 4_000_000  # a run of floats counts as one
MAX_ITEM_COUNT = 20_000_000  # of floats outside arrays, each of which takes 32 bytes
_MAX_DIMENSION_COUNT = 8
_FLOAT_RUN = re.compile(rb"(?:G.{8}){1,1000}", re.DOTALL)
_DTYPE_CODE = re.compile(r"[biuf][1248]|[SU][1-9]\d{0,3}|O[48]")
_JOBLIB_WRAPPER = "joblib.numpy_pickle.NumpyArrayWrapper"
_NDARRAY = "numpy.ndarray"


class _Global(NamedTuple):
    """A name that the pickle would import."""

    name: str


@dataclass(eq=False)
class _Unbuilt:
    """An object that the BUILD opcode completes. The result replaces it on the stack and in the memo."""

    build: Callable[[Any], Any]
    memo_keys: list[int] = field(default_factory=list)


def _count_elements(shape: Any) -> int:
    if not (
        type(shape) is tuple
        and len(shape) <= _MAX_DIMENSION_COUNT
        and all(type(size) is int and size >= 0 for size in shape)
    ):
        raise ValueError("an array has an invalid shape")
    return math.prod(shape)


def _require_dtype(dtype: Any) -> np.dtype[Any]:
    if not isinstance(dtype, np.dtype):
        raise ValueError("an array has an invalid dtype")
    return dtype


def _view_array(data: Any, dtype: Any, shape: Any, order: Any, axis_order: Any = None) -> NDArray[Any]:
    """Implement `numpy._core.numeric._frombuffer`. `np.frombuffer` itself rejects the dtype object."""
    if not isinstance(data, bytes | memoryview) or order not in ("C", "F", "K"):
        raise ValueError("an array has invalid data")
    _count_elements(shape)
    array = np.frombuffer(data, _require_dtype(dtype)).reshape(shape, order="F" if order == "F" else "C")
    if axis_order is None:
        return array
    _count_elements(axis_order)
    return array.transpose(axis_order)


def _build_array(state: Any) -> Any:
    _, shape, dtype, is_fortran_order, data = state
    if not _require_dtype(dtype).hasobject:
        return _view_array(data, dtype, shape, "F" if is_fortran_order is True else "C")
    if type(data) is not list or len(data) != _count_elements(shape) or len(shape) > 1:
        raise ValueError("an array of dtype object has more than one dimension")
    return data if shape else data[0]


def _create_dtype(code: Any, *_flags: Any) -> _Unbuilt:
    if not (type(code) is str and _DTYPE_CODE.fullmatch(code)):
        raise ValueError("an array holds neither numbers nor strings")
    dtype = np.dtype("O" if code[0] == "O" else code)
    return _Unbuilt(lambda state: dtype.newbyteorder(">" if state[1] == ">" else "<"))


def _create_scalar(dtype: Any, data: Any) -> NDArray[Any]:
    return _view_array(data, dtype, (), "C")


@functools.cache
def _get_float_run_struct(float_count: int) -> struct.Struct:
    return struct.Struct(">" + "xd" * float_count)


class _Interpreter:
    """The pickle machine. Its methods raise built-in exceptions on malformed input."""

    def __init__(self, content: bytes, offset: int) -> None:
        self._content = content
        self._view = memoryview(content)
        self._offset = offset
        self._stack: list[Any] = []
        self._outer_stacks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._opcode_count = 0
        self._item_count = 0
        self._constructors: dict[str, Callable[..., Any]] = {
            "numpy.dtype": _create_dtype,
            "numpy._core.multiarray._reconstruct": lambda *_: _Unbuilt(_build_array),
            "numpy._core.multiarray.scalar": _create_scalar,
            "numpy._core.numeric._frombuffer": _view_array,
            "collections.OrderedDict": lambda: {},  # `dict` would accept arguments
            "_codecs.encode": self._encode_latin1,  # bytes in protocol 2
            "__builtin__.bytes": lambda: b"",
            _JOBLIB_WRAPPER: lambda: _Unbuilt(self._read_joblib_array),
        }
        self._handlers = {opcode[0]: handler for opcode, handler in self._create_handlers().items()}

    def _create_handlers(self) -> dict[bytes, Callable[[], object]]:
        def push(read_value: Callable[[], Any]) -> Callable[[], None]:
            def push_value() -> None:
                value = read_value()  # it may replace `_stack`
                self._stack.append(value)

            return push_value

        return {
            pickle.PROTO: lambda: self._read_bytes(1),
            pickle.FRAME: lambda: self._read_bytes(8),
            pickle.MARK: self._push_mark,
            pickle.NONE: push(lambda: None),
            pickle.NEWTRUE: push(lambda: True),
            pickle.NEWFALSE: push(lambda: False),
            pickle.BININT1: push(lambda: self._read_size(1)),
            pickle.BININT2: push(lambda: self._read_size(2)),
            pickle.BININT: push(lambda: self._read_integer(4)),
            pickle.LONG1: push(lambda: self._read_integer(self._read_size(1))),
            pickle.BINFLOAT: self._push_floats,
            pickle.SHORT_BINUNICODE: push(lambda: self._read_string(1)),
            pickle.BINUNICODE: push(lambda: self._read_string(4)),
            pickle.SHORT_BINBYTES: push(lambda: self._read_bytes(self._read_size(1))),
            pickle.BINBYTES: push(lambda: self._read_bytes(self._read_size(4))),
            pickle.BINBYTES8: push(lambda: self._read_bytes(self._read_size(8))),
            pickle.BYTEARRAY8: push(lambda: self._read_bytes(self._read_size(8))),
            pickle.EMPTY_TUPLE: push(tuple),
            pickle.TUPLE1: push(lambda: self._pop_tuple(1)),
            pickle.TUPLE2: push(lambda: self._pop_tuple(2)),
            pickle.TUPLE3: push(lambda: self._pop_tuple(3)),
            pickle.TUPLE: push(lambda: tuple(self._pop_mark())),
            pickle.EMPTY_LIST: push(list),
            pickle.APPEND: lambda: self._extend_list([self._stack.pop()]),
            pickle.APPENDS: lambda: self._extend_list(self._pop_mark()),
            pickle.EMPTY_DICT: push(dict),
            pickle.SETITEM: lambda: self._update_dict(list(self._pop_tuple(2))),
            pickle.SETITEMS: lambda: self._update_dict(self._pop_mark()),
            pickle.MEMOIZE: lambda: self._memoize(len(self._memo)),
            pickle.BINPUT: lambda: self._memoize(self._read_size(1)),
            pickle.LONG_BINPUT: lambda: self._memoize(self._read_size(4)),
            pickle.BINGET: push(lambda: self._memo[self._read_size(1)]),
            pickle.LONG_BINGET: push(lambda: self._memo[self._read_size(4)]),
            pickle.GLOBAL: push(lambda: self._find_global(self._read_line(), self._read_line())),
            pickle.STACK_GLOBAL: push(lambda: self._find_global(*self._pop_tuple(2))),
            pickle.REDUCE: push(self._construct_object),
            pickle.NEWOBJ: push(self._construct_object),
            pickle.BUILD: push(self._build_object),
        }

    def _read_bytes(self, size: int) -> memoryview:
        start = self._offset
        self._offset += size
        if self._offset > len(self._content):
            raise EOFError
        return self._view[start : self._offset]

    def _read_size(self, byte_count: int) -> int:
        return int.from_bytes(self._read_bytes(byte_count), "little")

    def _read_integer(self, byte_count: int) -> int:
        return int.from_bytes(self._read_bytes(byte_count), "little", signed=True)

    def _read_string(self, size_byte_count: int) -> str:
        return str(self._read_bytes(self._read_size(size_byte_count)), "utf-8", "surrogatepass")

    def _read_line(self) -> str:
        line_end = self._content.index(b"\n", self._offset)
        return str(self._read_bytes(line_end + 1 - self._offset)[:-1], "utf-8")

    def _count_items(self, item_count: int) -> None:
        self._item_count += item_count
        if self._item_count > MAX_ITEM_COUNT:
            raise ValueError(f"it has more than {MAX_ITEM_COUNT} values outside arrays")

    def _push_floats(self) -> None:
        """Read all consecutive floats at once: a clip stored as lists has millions."""
        start = self._offset - 1
        match = _FLOAT_RUN.match(self._content, start)
        if match is None:
            raise EOFError
        self._offset = match.end()
        float_count = (self._offset - start) // 9
        self._count_items(float_count)
        self._stack += _get_float_run_struct(float_count).unpack_from(self._content, start)

    def _push_mark(self) -> None:
        self._outer_stacks.append(self._stack)
        self._stack = []

    def _pop_mark(self) -> list[Any]:
        items = self._stack
        self._stack = self._outer_stacks.pop()
        return items

    def _pop_tuple(self, size: int) -> tuple[Any, ...]:
        return tuple([self._stack.pop() for _ in range(size)][::-1])

    def _extend_list(self, items: list[Any]) -> None:
        list.extend(self._stack[-1], items)

    def _update_dict(self, items: list[Any]) -> None:
        for key, value in zip(items[::2], items[1::2], strict=True):
            if isinstance(key, np.ndarray) and key.ndim == 0:  # a numpy scalar
                key = key.item()
                self._count_items(len(str(key)))
            if type(key) not in (str, int):  # hashing a nested tuple can take exponential time
                raise ValueError("a dict has a key that is neither a string nor an integer")
            dict.__setitem__(self._stack[-1], key, value)

    def _memoize(self, key: int) -> None:
        value = self._stack[-1]
        self._memo[key] = value
        if type(value) is _Unbuilt:
            value.memo_keys.append(key)

    def _find_global(self, module: Any, name: Any) -> _Global:
        if not (type(module) is str and type(name) is str):
            raise TypeError
        full_name = f"{module[:80]}.{name[:80]}".replace("numpy.core.", "numpy._core.")
        if full_name not in self._constructors and full_name != _NDARRAY:
            raise ValueError(f"it refers to {full_name}")
        return _Global(full_name)

    def _construct_object(self) -> Any:
        function, arguments = self._pop_tuple(2)
        if type(function) is not _Global or type(arguments) is not tuple or len(arguments) > 5:
            raise TypeError
        return self._constructors[function.name](*arguments)

    def _build_object(self) -> Any:
        unbuilt, state = self._pop_tuple(2)
        if type(unbuilt) is not _Unbuilt:
            raise TypeError
        value = unbuilt.build(state)
        self._memo.update(dict.fromkeys(unbuilt.memo_keys, value))
        unbuilt.memo_keys.clear()
        return value

    def _encode_latin1(self, text: Any, _encoding: Any) -> bytes:
        self._count_items(len(text) // 32)  # in units of a float's memory
        return str.encode(text, "latin-1")

    def _read_joblib_array(self, state: Any) -> Any:
        """Read the array that follows joblib's wrapper: raw bytes, or another pickle for the dtype object."""
        dtype = _require_dtype(state["dtype"])
        if dtype.hasobject:
            outer_state = (self._stack, self._outer_stacks, self._memo)
            value = self.run()
            self._stack, self._outer_stacks, self._memo = outer_state
            return value
        if dict.get(state, "numpy_array_alignment_bytes") is not None:
            self._read_bytes(self._read_size(1))
        data = self._read_bytes(_count_elements(state["shape"]) * dtype.itemsize)
        return _view_array(data, dtype, state["shape"], state["order"])

    def run(self) -> Any:
        """Interpret one pickle, up to its STOP opcode, and return its value."""
        self._stack = []
        self._outer_stacks = []
        self._memo = {}
        if not self._content.startswith(pickle.PROTO, self._offset):
            raise ValueError("it is not a pickle of protocol 2 or later")
        while self._opcode_count < MAX_OPCODE_COUNT:
            self._opcode_count += 1
            opcode = self._content[self._offset]
            self._offset += 1
            handler = self._handlers.get(opcode)
            if handler:
                handler()
            elif opcode == pickle.STOP[0]:
                return self._stack.pop()
            else:
                raise ValueError(f"it has the opcode {opcode:#04x}, which plain data does not need")
        raise ValueError(f"it has more than {MAX_OPCODE_COUNT} opcodes")

    def close(self) -> None:
        """Break the reference cycles, so that the content is freed without the garbage collector."""
        self._handlers.clear()
        self._constructors.clear()
        self._memo.clear()


def load_plain_data(content: bytes, offset: int = 0) -> Any:
    """Return the value of the pickle that starts at `content[offset]`.

    A numpy scalar becomes an array without dimensions, and bytes become a `memoryview`.

    Raises:
        pickle.UnpicklingError: The pickle holds anything other than plain data, is malformed or exceeds a limit.
    """
    interpreter = _Interpreter(content, offset)
    try:
        return interpreter.run()
    except ValueError as error:
        raise pickle.UnpicklingError(str(error)) from None
    except (EOFError, LookupError, TypeError, OverflowError, RecursionError):
        raise pickle.UnpicklingError("it is truncated or malformed") from None
    finally:
        interpreter.close()
