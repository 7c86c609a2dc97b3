"""Ways to damage a stored file, and to repair it as the error message says."""

import re
from pathlib import Path

import pytest

from earthshine import UserError
from earthshine.common.provenance import PROVENANCE_FILE_NAME


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def zero_block(path):
    content = bytearray(path.read_bytes())
    start, size = len(content) // 2, len(content) // 8
    content[start : start + size] = bytes(size)
    path.write_bytes(content)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def empty_file(path):
    path.write_bytes(b"")


def delete_file(path):
    path.unlink()


def edit_last_digit(path):
    """Leave a text file valid, with one other value."""
    text = path.read_text()
    index = [match.start() for match in re.finditer(r"\d", text)][-1]
    path.write_text(text[:index] + ("2" if text[index] == "1" else "1") + text[index + 1 :])


def get_error_message(function, *arguments):
    with pytest.raises(UserError) as error:
        function(*arguments)
    (message,) = str(error.value).splitlines()
    return message


def follow_advice(message, repeat_command):
    """Delete the file that `message` names if it says so, and repeat the command that it names."""
    assert re.search(r"render command again|repeat (its|the) train", message)
    if "delete it" in message:
        Path(message.partition(": ")[0]).unlink()
    repeat_command()


def read_files(directory):
    """Return the content of every visible file but logs, images and provenance, by path."""
    return {
        path.relative_to(directory): path.read_bytes()
        for path in directory.rglob("[!.]*")
        if path.is_file()
        and path.suffix not in (".csv", ".png")
        and path.name != PROVENANCE_FILE_NAME
    }
