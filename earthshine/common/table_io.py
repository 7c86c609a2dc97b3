"""Numeric tables in CSV and text dialects. No row or column is dropped silently."""

import logging
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from earthshine.common import limits
from earthshine.common.errors import format_names
from earthshine.common.table_syntax import (
    detect_separator,
    is_comment,
    is_data_row,
    is_number,
    parse_number,
    split_line,
    split_rows,
)

log = logging.getLogger(__name__)

NAME_COLUMNS = ("image", "filename", "file")
"""The headings of a column of image names, in order of precedence."""
TRIANGULATION_COLUMNS = ("keypoint", "x", "y", "z", "views", "rms_px")
_METER_SUFFIX = re.compile(r"\s*(\(m\)|\[m\]|_m\b)")
_METER_NAMES = ("", "m", "metre", "metres", "meter", "meters", "px")
_SUMMARY_LABEL = re.compile(
    r"((grand|sub) ?)?totals?|sum|average|avg|mean|median|min(imum)?|max(imum)?|count"
    r"|st(d|d ?dev|dev)|summe|gesamt(ergebnis)?|mittelwert|durchschnitt|somme|moyenne|suma"
    r"|promedio|totale|合計|合计|平均"
)


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    """In lower case. Empty if the file has none."""
    rows: dict[int, list[str]]
    """By line number. A row may omit empty cells at its end."""

    def find_column(self, headings: Sequence[str]) -> str:
        """Return the first of `headings` that the header has."""
        for heading in headings:
            if heading in self.header:
                return heading
        raise ValueError(f"it has no header that names the column {headings[0]}")

    def get_cells(self, column: str) -> dict[int, str]:
        """Return a column's cells by line number."""
        index = self._get_index(column)
        return {line: row[index] if index < len(row) else "" for line, row in self.rows.items()}

    def parse_numbers(self, columns: Sequence[str]) -> dict[int, list[float]]:
        """Return `columns` of each row by line number. With no header, rows hold just these."""
        indices = [self._get_index(column) for column in columns if self.header]
        numbers = {}
        for line, row in self.rows.items():
            cells = [row[index] if index < len(row) else "" for index in indices]
            numbers[line] = _parse_row(cells or list(filter(None, row)), columns, line)
        return numbers

    def _get_index(self, column: str) -> int:
        if (count := self.header.count(self.find_column([column]))) > 1:
            raise ValueError(f"its header has the column {column} {count} times")
        return self.header.index(column)

    def warn_unused_columns(self, known: Collection[str]) -> None:
        """Name each column that is not among `known` in one warning."""
        unused = [
            column or f"number {index + 1}"
            for index, column in enumerate(self.header)
            if column not in known
            # A first column without a heading is pandas' index.
            if column or (index and any(any(row[index : index + 1]) for row in self.rows.values()))
        ]
        if unused:
            log.warning("%s: these columns are not used: %s", self.path, format_names(unused))


def read_table(path: Path, is_header: Callable[[list[str]], bool], used: Collection[str]) -> Table:
    """Return the rows under the first line that `is_header`, or else from the first line of data.

    Titles, empty rows and comments are skipped. `used` are the headings that the caller reads.
    """
    text = limits.read_bytes_within_limit(limits.MAX_DATA_BYTES, path).decode("utf-8-sig")
    lines = re.split(r"\r\n|\r|\n", text)
    header, start, separator = _find_header(lines, is_header) or _find_first_row(lines)
    rows, skipped_lines = split_rows(lines, start, separator)
    table = Table(path, header, rows)
    for line in _find_commented_rows(table, used):
        skipped_lines.append(line)
        del rows[line]
    if not rows:
        raise ValueError("it has no rows")
    _check_rows(table)
    if skipped_lines:
        listed = format_names(sorted(skipped_lines))
        log.warning(
            "%s: skipped the numbers in comments or above the header, on line %s", path, listed
        )
    return table


def read_columns(
    path: Path, columns: Sequence[str], has_names: bool = False, header_optional: bool = False
) -> Table:
    """Return a table whose header has all `columns`, and one of `NAME_COLUMNS` if `has_names`."""

    def is_header(cells: list[str]) -> bool:
        lacks_names = has_names and set(NAME_COLUMNS).isdisjoint(cells)
        return set(columns) <= set(cells) and not lacks_names

    table = read_table(path, is_header, [*columns, *(NAME_COLUMNS if has_names else ())])
    if not table.header and not header_optional:
        expected = [NAME_COLUMNS[0], *columns] if has_names else columns
        raise ValueError(f"it has no header that names {', '.join(expected)}")
    return table


def read_numbers(
    path: Path, columns: Sequence[str], header_optional: bool = False
) -> dict[int, list[float]]:
    """Return the named columns of each row by line number. With no header, rows hold just these."""
    table = read_columns(path, columns, header_optional=header_optional)
    numbers = table.parse_numbers(columns)
    if table.header != list(TRIANGULATION_COLUMNS):
        table.warn_unused_columns(list(columns))
    return numbers


def escape_csv_formula(cell: str) -> str:
    """Return `cell` with a leading quote if a spreadsheet would evaluate it as a formula."""
    return f"'{cell}" if cell.startswith(tuple("=+-@\t\r")) else cell


def _find_header(
    lines: list[str], is_header: Callable[[list[str]], bool]
) -> tuple[list[str], int, str] | None:
    """Return the header, the index of the next line, and the separator, or "" if it is unknown."""
    for number, line in enumerate(lines, start=1):
        if is_header(header := split_line(_METER_SUFFIX.sub("", line.lower().lstrip("# ")))):
            # NumPy writes "# x y z" above rows with any separator.
            return header, number, "" if line.startswith("#") else detect_separator(line)
    return None


def _find_first_row(lines: list[str]) -> tuple[list[str], int, str]:
    """Return an empty header, the index of the first line of data, and its separator."""
    for start, line in enumerate(lines):
        if is_data_row(cells := split_line(line)) and not is_comment(line):
            _check_titles(lines[:start], sum(map(bool, cells)))
            return [], start, detect_separator(line)
    raise ValueError("it has no rows")


def _check_titles(titles: list[str], column_count: int) -> None:
    """A line with a word over each column is a header, which may give another order or unit."""
    for number, line in enumerate(titles, start=1):
        if is_data_row(cells := split_line(line.lstrip("# "))):
            continue
        count = sum(map(bool, cells))
        if count == column_count > 3 if detect_separator(line) == " " else count >= column_count:
            raise ValueError(
                f"line {number} has a header that leaves the columns in doubt: '{line[:80]}'"
            )


def _find_commented_rows(table: Table, used: Collection[str]) -> list[int]:
    """Return the lines of `table` whose leading `#` comments them out, as in `#0.5,1,2`.

    In a column of image names the `#` is part of the name, and in an unused column it is ambiguous.
    """
    first_column = table.header[0] if table.header else None
    lines = []
    for line, row in table.rows.items():
        if not (cell := row[0]).startswith("#"):
            continue
        if first_column is not None and first_column not in used:
            raise ValueError(
                f"line {line} starts with '{cell}', which may be a value or a comment; "
                "delete the #, or put a space after it to skip the line"
            )
        if first_column not in NAME_COLUMNS and is_number(cell.lstrip("#")):
            lines.append(line)
    return lines


def _check_rows(table: Table) -> None:
    """Raise `ValueError` for a row that is too long, is a summary, or declares another unit."""
    for line, cells in table.rows.items():
        if table.header and any(cells[len(table.header) :]):
            raise ValueError(f"line {line} has more cells than the header")
        label = next((cell for cell in cells if cell.strip("0123456789+-.,eE")), "")
        if _SUMMARY_LABEL.fullmatch(label.lower().rstrip(":. ")):
            raise ValueError(
                f"line {line} is a row of sums or statistics, '{label}'; delete it, "
                "or rename it if it is data"
            )
    for column in {"unit", "units"}.intersection(table.header):
        for line, unit in table.get_cells(column).items():
            if unit.lower() not in _METER_NAMES:
                raise ValueError(f"line {line} has the unit '{unit}'; convert it to metres")


def _parse_row(cells: list[str], columns: Sequence[str], line: int) -> list[float]:
    if len(cells) != len(columns):
        raise ValueError(f"line {line} has {len(cells)} numbers in place of {len(columns)}")
    numbers = [number for cell in cells if (number := parse_number(cell)) is not None]
    if len(numbers) < len(cells):
        column, cell = next(
            pair for pair in zip(columns, cells, strict=True) if not is_number(pair[1])
        )
        raise ValueError(f"line {line} has '{cell}' in place of a number for {column}")
    return numbers
