"""Reads the numbers of a CSV file with one frame per row."""

import codecs
import csv
import json
import math
import os
import re
from array import array
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow  # type: ignore[import-untyped]
import pyarrow.csv  # type: ignore[import-untyped]

from sonic_ros.arrays import Floats
from sonic_ros.errors import InputError
from sonic_ros.files import MIB
from sonic_ros.motion.containers.pickle_reader import read_file_bytes
from sonic_ros.motion.limits import MAX_CLIP_SECONDS, check_duration

_EXPORT_HINT = "Export the clip again."
_MAX_LINE_LENGTH = 1 << 16  # bytes; the widest row of a clip has under 4,000
_MAX_HEADER_ROW_COUNT = 1000  # before the first frame
_BLOCK_SIZE = 4 * MIB
_MAX_THREAD_COUNT = 4
_LINE = re.compile(rb"([^\r\n]{0,%d})(?:\r\n?|\n|)" % (_MAX_LINE_LENGTH + 1))
_QUOTED_TEXT = re.compile(r'"[^"]*"')
_DELIMITERS = ";\t|,"


class _Row(NamedTuple):
    line_number: int
    byte_offset: int
    delimiter: str
    cells: list[str]  # without the empty ones at the end, which upstream's logs and spreadsheets have
    field_count: int  # with those


def _parse_number(cell: str) -> float | None:
    """Parse a number with a decimal point or a decimal comma."""
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None


def _detect_delimiter(line: str) -> str:
    """Return the delimiter of `line`. Commas that are not delimiters are decimal separators or part of a text."""
    unquoted_line = _QUOTED_TEXT.sub("x", line).strip()
    if re.fullmatch(r"[-+\deE]+(,[-+\deE]+)?( +[-+\deE]+(,[-+\deE]+)?)+", unquoted_line):
        return " "
    comma_count = unquoted_line.count(",")
    for delimiter in _DELIMITERS:
        if 4 * unquoted_line.count(delimiter) > comma_count:
            return delimiter
    return " "


def _split_line(line: str, delimiter: str) -> list[str]:
    line = line.strip() if delimiter == " " else line
    fields = next(csv.reader([line.replace("\0", "?")], delimiter=delimiter, skipinitialspace=True))
    return [field.strip() for field in fields]


def _is_header_row(row: _Row) -> bool:
    column_numbers = row.cells if row.cells[0] else row.cells[1:]  # pandas leaves its index column unnamed
    if len(column_numbers) > 1 and column_numbers == list(map(str, range(len(column_numbers)))):
        return True
    is_numeric = [_parse_number(cell) is not None for cell in row.cells]
    return not is_numeric[0] and sum(is_numeric) < 3  # a title may contain one or two numbers


class CsvTable:
    """A CSV file whose header has been parsed. Titles, comments and blank rows are skipped.

    Args:
        path: The file.

    Attributes:
        column_count: The number of columns.
        header: The name of each column, joined over all header rows, or empty if there is no header.
        titles: The other rows before the data.

    Raises:
        InputError: The file exceeds a limit, or has no frames.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        content = read_file_bytes(path, "a table of motion frames")
        encoding = json.detect_encoding(content)  # only names and titles can be other than ASCII
        self._content = (
            content if encoding == "utf-8" else codecs.decode(content, encoding, "replace").encode()
        )
        text_rows = []
        for row in islice(self._iter_rows(0, 1, ""), _MAX_HEADER_ROW_COUNT):
            if not _is_header_row(row):
                break
            text_rows.append(row)
        else:
            extent = f" in its first {len(text_rows)} rows" if len(text_rows) == _MAX_HEADER_ROW_COUNT else ""
            raise InputError(f"{path}: it has no frames{extent}. {_EXPORT_HINT}")
        self._first_row = row
        self._header_rows = [
            text_row.cells
            for text_row in text_rows
            if len(row.cells) <= len(text_row.cells) <= row.field_count
        ]
        self.column_count = max(map(len, [row.cells, *self._header_rows]))
        self.header = [
            " ".join(cells[index] for cells in self._header_rows if index < len(cells)).strip()
            for index in range(self.column_count if self._header_rows else 0)
        ]
        self.titles = [text_row.cells for text_row in text_rows if text_row.cells not in self._header_rows]

    def _iter_rows(self, byte_offset: int, first_line_number: int, delimiter: str) -> Iterator[_Row]:
        """Yield the non-blank rows. An empty `delimiter` is detected in each."""
        for line_number, match in enumerate(_LINE.finditer(self._content, byte_offset), first_line_number):
            if len(match[1]) > _MAX_LINE_LENGTH:
                raise InputError(
                    f"{self.path}: line {line_number} is longer than the limit of {_MAX_LINE_LENGTH} characters. "
                    "Write one frame on each line."
                )
            line = match[1].decode(errors="replace").rstrip("\x1a")
            if not line.strip(_DELIMITERS + ' "\N{NO-BREAK SPACE}'):
                continue
            if not delimiter and line.startswith("# ") and not line[2:3].isdigit():  # numpy.savetxt's header
                line = line[2:]
            row_delimiter = delimiter or _detect_delimiter(line)
            cells = _split_line(line, row_delimiter) or [""]
            field_count = len(cells)
            while len(cells) > 1 and not cells[-1]:
                cells.pop()
            yield _Row(line_number, match.start(), row_delimiter, cells, field_count)

    def _iter_blocks(self) -> Iterator[slice]:
        """Divide the data into blocks of whole lines."""
        start = self._first_row.byte_offset
        while start < len(self._content):
            end = self._content.find(b"\n", start + _BLOCK_SIZE) + 1 or len(self._content)
            yield slice(start, end)
            start = end

    def _parse_block(self, column_indices: Sequence[int], block: slice) -> Floats:
        """Parse regular rows several times faster than numpy, without the GIL. Otherwise raise `ValueError`."""
        first_row = self._first_row
        content = self._content[block]
        column_names = list(map(str, range(first_row.field_count)))
        read_names = [column_names[index] for index in column_indices] + column_names[self.column_count :]
        table = pyarrow.csv.read_csv(
            pyarrow.BufferReader(content if first_row.delimiter == "," else content.replace(b",", b".")),
            pyarrow.csv.ReadOptions(column_names=column_names, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=first_row.delimiter),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(read_names, pyarrow.float64()),
                include_columns=read_names,
                null_values=[""],
            ),
            memory_pool=pyarrow.system_memory_pool(),  # the default pool never returns memory to the system
        )
        rows = np.array([column.to_numpy() for column in table.columns]).T
        if table[0].null_count:  # a spreadsheet's blank row is all delimiters
            rows = rows[~np.all([column.is_null().to_numpy() for column in table.columns], axis=0)]
        values, surplus_values = np.split(rows, [len(column_indices)], axis=1)
        if not (np.isfinite(values).all() and np.isnan(surplus_values).all()):
            raise ValueError("a value is missing or not finite, or a row is longer than the first")
        return np.ascontiguousarray(values)

    def _parse_blocks(self, column_indices: Sequence[int]) -> Floats:
        blocks = list(self._iter_blocks())
        if len(blocks) == 1:
            return self._parse_block(column_indices, blocks[0])
        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MAX_THREAD_COUNT)) as executor:
            return np.concatenate(list(executor.map(partial(self._parse_block, column_indices), blocks)))

    def _parse_row(self, row: _Row, column_indices: Sequence[int]) -> list[float]:
        first_row = self._first_row
        if len(row.cells) > self.column_count or row.field_count < len(first_row.cells):
            raise InputError(
                f"{self.path}: line {row.line_number} has {len(row.cells)} values, and line "
                f"{first_row.line_number} has {len(first_row.cells)}. {_EXPORT_HINT}"
            )
        values = []
        for index in column_indices:
            cell = row.cells[index] if index < len(row.cells) else ""
            value = _parse_number(cell)
            if value is None or not math.isfinite(value):
                raise InputError(
                    f"{self.path}: line {row.line_number}, column {index + 1} is {cell[:40]!r}. "
                    "Replace it with a finite number."
                )
            values.append(value)
        return values

    def _parse_by_row(self, column_indices: Sequence[int]) -> Floats:
        """Parse a table with comments, a footer or aligned columns, or locate its first error."""
        first_row = self._first_row
        values = array("d")
        footer_row = None
        for row in self._iter_rows(first_row.byte_offset, first_row.line_number, first_row.delimiter):
            is_text = _parse_number(row.cells[0]) is None and _is_header_row(row)
            if is_text and len(row.cells) != self.column_count:
                footer_row = footer_row if row.cells[0].startswith("#") else footer_row or row
            elif row.cells not in self._header_rows:
                values.extend(
                    self._parse_row(footer_row or row, column_indices)
                )  # text between frames raises
        return np.array(values).reshape(-1, len(column_indices))

    def read_columns(self, column_indices: Sequence[int], fps: float) -> Floats:
        """Return the given columns as (rows, columns). The others may contain anything.

        Args:
            column_indices: Distinct indices, in the order of the result.
            fps: Frame rate with which the duration limit is checked before parsing.

        Raises:
            InputError: The clip is too long, or a row is malformed.
        """
        byte_offset = self._first_row.byte_offset
        characters = np.frombuffer(self._content, np.uint8)  # several times faster than `bytes.count`
        line_count = sum(np.count_nonzero(characters[block] == ord("\n")) for block in self._iter_blocks())
        if line_count > MAX_CLIP_SECONDS * fps:
            blank_count = sum(self._content.count(blank, byte_offset) for blank in (b"\n\n", b"\n\r\n"))
            check_duration(self.path, int(line_count) - blank_count, fps)
        try:
            return self._parse_blocks(column_indices)
        except ValueError:
            return self._parse_by_row(column_indices)
