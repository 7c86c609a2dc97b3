"""Splitting the lines of a table into cells: separators, quotes, comments and decimal marks."""

import csv
import math
import re

_SEPARATORS = ";\t|, "
_QUOTED = re.compile(r'"[^"]*"')
_BOTH_MARKS = re.compile(r"[-+]?[1-9]\d{0,2}([,.' ])\d{3}(\1\d{3})*(?!\1)[.,]\d+")
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_DECIMAL_NUMBER = re.compile(r"[-+]?\d*([.,])\d+")
_ERROR_VALUE = re.compile(r"#?(N/A|NV|[A-Z/0]+[!?])")  # a spreadsheet's, such as #DIV/0!
_ASCII_FORMS = str.maketrans("０１２３４５６７８９．－\N{MINUS SIGN}\xa0\u202f", "0123456789.--  ")
_MIN_NUMBERS_PER_ROW = 3


def split_rows(
    lines: list[str], start: int, separator: str
) -> tuple[dict[int, list[str]], list[int]]:
    """Return the rows from `lines[start]` on by line number, and the lines of skipped data.

    Data is skipped if it is in a comment or before `start`. An empty `separator` is detected.
    """
    content = dict(enumerate(lines[start:], start=start + 1))
    skipped = dict(enumerate(lines[:start], start=1))
    for number in [number for number, line in content.items() if "#" in line and is_comment(line)]:
        skipped[number] = content.pop(number)
    if not separator.strip(" "):
        separator = detect_separator(next(filter(str.strip, content.values()), ""))
    rows = _parse_records(content, separator)
    if separator != "," or any('"' in line for line in content.values()):
        _check_decimal_marks(rows)
    return rows, [number for number, line in skipped.items() if _is_row_like(line.lstrip("# \t"))]


def split_line(line: str) -> list[str]:
    """Return the cells of one line, by the separator that it appears to use."""
    separator = detect_separator(line)
    (cells,) = csv.reader(
        [_normalize_whitespace(line, separator)], delimiter=separator, skipinitialspace=True
    )
    return [cell.strip() for cell in cells]


def detect_separator(line: str) -> str:
    unquoted = _QUOTED.sub("", line)
    return next((mark for mark in _SEPARATORS if mark in unquoted), " ")


def is_comment(line: str) -> bool:
    """Whether `line` is certainly a comment. `#1.png,0,0,3` may be a row."""
    text = line.lstrip()
    return text.startswith("#") and (text[1:2] in " \t" or not _is_row_like(text[1:]))


def is_data_row(cells: list[str]) -> bool:
    """Whether most cells are numbers, or vectors of numbers as in BOP's results."""
    filled = list(filter(None, cells))
    number_count = sum(all(map(is_number, cell.split())) for cell in filled)
    return len(filled) > 1 and 2 * number_count > len(filled)


def is_number(cell: str) -> bool:
    return parse_number(cell) is not None


def parse_number(cell: str) -> float | None:
    """Return the finite number in `cell`, or None."""
    try:
        number = float(cell)  # the common case, without the cost of `normalize_number_string`
    except ValueError:
        try:
            number = float(normalize_number_string(cell))
        except ValueError:
            return None
    return number if math.isfinite(number) and "_" not in cell else None


def normalize_number_string(cell: str) -> str:
    """Return `cell` as `float` reads it. A comma is a decimal mark, unless another mark follows."""
    if not cell.isascii():  # a typographic minus, full-width digits or a no-break space
        cell = cell.translate(_ASCII_FORMS)
    if ("," in cell or " " in cell or "'" in cell) and (match := _BOTH_MARKS.fullmatch(cell)):
        cell = cell.replace(match[1], "")
    return cell.replace(",", ".")


def _parse_records(content: dict[int, str], separator: str) -> dict[int, list[str]]:
    """Return the non-empty CSV records of the lines in `content`, by their first line's number."""
    texts = (_normalize_whitespace(line, separator) + "\n" for line in content.values())
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True)
    line_numbers = list(content)
    rows, first_index = {}, 0
    try:
        for cells in reader:
            spans_lines = reader.line_num > first_index + 1
            if spans_lines and any(_contains_row(cell, separator) for cell in cells):
                raise csv.Error
            if any(stripped := [cell.strip() for cell in cells]):
                rows[line_numbers[first_index]] = stripped
            first_index = reader.line_num
    except csv.Error:  # also for a cell over csv.field_size_limit()
        raise ValueError(
            f'line {line_numbers[first_index]} has an overlong cell, or a quote (") that would '
            "merge it with the next rows; close or delete the quote"
        ) from None
    return rows


def _contains_row(cell: str, separator: str) -> bool:
    """Whether a cell holds a row, as after a ditto mark or an unclosed quote."""
    fields = re.split(f"[\n{separator}]", cell)
    number_count = sum(is_number(field.strip(' "')) for field in fields)
    return "\n" in cell and number_count >= _MIN_NUMBERS_PER_ROW


def _is_row_like(line: str) -> bool:
    cells = split_line(line)
    number_count = sum(is_number(cell) or bool(_ERROR_VALUE.fullmatch(cell)) for cell in cells)
    is_prose = detect_separator(line) == " " and not is_data_row(cells)
    return number_count >= _MIN_NUMBERS_PER_ROW and not is_prose


def _check_decimal_marks(rows: dict[int, list[str]]) -> None:
    """Among numbers with the other decimal mark, 1,200 and 1.200 may have a thousands separator."""
    numbers = [
        (line, match)
        for line, row in rows.items()
        for cell in row
        if (match := _DECIMAL_NUMBER.fullmatch(cell))
    ]
    marks = {match[1] for _, match in numbers}
    if len(marks) < 2:
        return
    certain = {match[1] for _, match in numbers if not _GROUPED_NUMBER.fullmatch(match[0])}
    for line, match in numbers:
        if _GROUPED_NUMBER.fullmatch(match[0]) and (match[1] == "," or certain == {","}):
            raise ValueError(
                f"line {line} has {match[0]}, but other numbers have another decimal mark"
            )


def _normalize_whitespace(line: str, separator: str) -> str:
    """Columns that are lined up by hand mix tabs with spaces."""
    return line.replace("\t", " ").strip() if separator == " " else line
