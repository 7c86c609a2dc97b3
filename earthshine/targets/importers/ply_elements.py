"""The elements of a PLY file as arrays, whatever properties its header declares."""

import re
from dataclasses import dataclass, field

import numpy as np

from earthshine.geometry.array_ops import Array
from earthshine.targets.importers.text import decode_text

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPE_ALIASES = {"char": "i1", "uchar": "u1", "int": "i4", "uint": "u4", "float": "f4"}


@dataclass
class PlyProperty:
    name: str
    value_type: np.dtype
    length_type: np.dtype | None
    """Only for a list."""


@dataclass
class PlyElement:
    row_count: int
    properties: list[PlyProperty] = field(default_factory=list)
    values: dict[str, Array] = field(default_factory=dict)
    """By property name. The rows of a list are concatenated."""
    lengths: dict[str, Array] = field(default_factory=dict)
    """(row_count), by the name of a list."""


class PlyFile:
    def __init__(self, content: bytes) -> None:
        """Parse the header. `read_body` fills in the elements' values."""
        end = re.search(rb"end_header[ \t]*(\r\n|\n|\r)", content)
        lines = decode_text(content[: end.start() if end else 0]).splitlines()
        if not end or lines[0].strip().lower() != "ply":
            raise ValueError("it has no PLY header")
        self.body, self.is_text = content[end.end() :], True
        self.comments: list[str] = []
        self.elements: dict[str, PlyElement] = {}
        self._byte_order = "="
        for line in lines[1:]:
            self._parse_header_line(line)

    def read_body(self) -> None:
        # Text is converted to float64 first, so that one routine reads both encodings.
        data = np.fromstring(self.body, sep=" ").tobytes() if self.is_text else self.body
        offset = 0
        for name, element in self.elements.items():
            try:
                offset = self._read_element(element, data, offset)
            except EOFError:
                message = f"it is truncated within its {element.row_count:,} '{name}' rows"
                raise ValueError(message) from None
        if data[offset:].strip(b"" if self.is_text else b"\0\r\n "):
            raise ValueError("it holds more data than its header declares")

    def _parse_header_line(self, line: str) -> None:
        match line.split():
            case ["format", encoding, *_]:
                self._byte_order, self.is_text = _BYTE_ORDERS[encoding], encoding == "ascii"
            case ["element", name, row_count]:
                self.elements[name] = PlyElement(int(row_count))
            case ["property", *_, value_type, name] as words:
                length_type = self._parse_type(words[2]) if words[1] == "list" else None
                declared = PlyProperty(name, self._parse_type(value_type), length_type)
                next(reversed(self.elements.values())).properties.append(declared)
            case ["comment", *_]:
                self.comments.append(line.strip().removeprefix("comment").strip())

    def _parse_type(self, name: str) -> np.dtype:
        return np.dtype(_TYPE_ALIASES.get(name, name)).newbyteorder(self._byte_order)  # type: ignore[arg-type]

    def _get_stored_type(self, declared: np.dtype) -> np.dtype:
        return np.dtype(float) if self.is_text else declared

    def _read_element(self, element: PlyElement, data: bytes, offset: int) -> int:
        """Read runs of rows whose lists have equal lengths. Return the offset after the last."""
        runs: list[Array] = []
        remaining, run_limit = element.row_count if element.properties else 0, element.row_count
        while remaining:
            row_type = self._measure_row(element, data, offset)
            row_count = min(remaining, run_limit, (len(data) - offset) // row_type.itemsize)
            if not row_count:
                raise EOFError
            rows = np.frombuffer(data, row_type, row_count, offset)
            for name in row_type.names or ():
                if name.endswith(" length"):
                    rows = rows[: (rows[name] != rows[name][0]).argmax() or len(rows)]
            runs.append(rows)
            offset, remaining = offset + rows.nbytes, remaining - len(rows)
            run_limit = 2 * len(rows) + 16
        for declared in element.properties if runs else ():
            element.values[declared.name] = np.concatenate(
                [run[declared.name].ravel() for run in runs]
            )
            if declared.length_type:
                lengths = [run[f"{declared.name} length"] for run in runs]
                element.lengths[declared.name] = np.concatenate(lengths).astype(int)
        return offset

    def _measure_row(self, element: PlyElement, data: bytes, offset: int) -> np.dtype:
        """Return the structured type of the row that starts at `offset`."""
        fields: list[tuple] = []
        for declared in element.properties:
            value_type, length = self._get_stored_type(declared.value_type), 1
            if declared.length_type:
                length_type = self._get_stored_type(declared.length_type)
                if offset + length_type.itemsize > len(data):
                    raise EOFError
                length = int(np.frombuffer(data, length_type, 1, offset)[0])
                fields.append((f"{declared.name} length", length_type))
                offset += length_type.itemsize
            fields.append((declared.name, value_type, (length,)))
            offset += length * value_type.itemsize
        return np.dtype(fields)
