"""Ownership records, locks and journals, apart from the commands that use them."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
from output_helpers import limit_file_size, list_temporary_paths, read_tree, record_calls

from earthshine import UserError
from earthshine.common.file_io import write_atomically
from earthshine.common.outputs import claim_directory, claim_files, open_journal, records


def write_output(path, text, command_name="predict", **options):
    with claim_files(command_name, [path], **options) as claim:
        claim.get_staging_path(path).write_text(text)


def test_claim_files_replaces_own_output_after_move_and_copy(tmp_path):
    write_output(tmp_path / "first/out.csv", "1")
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    for directory in (moved, shutil.copytree(moved, tmp_path / "copy")):
        write_output(directory / "out.csv", "2")
        assert (directory / "out.csv").read_text() == "2"
        assert read_tree(directory).keys() == {"out.csv", ".out.csv.earthshine"}


def test_claim_files_refuses_edit_that_keeps_size_and_mtime(tmp_path):
    path = tmp_path / "out.csv"
    write_output(path, "1")
    status = path.stat()
    path.write_text("7")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(UserError, match="has changed"):
        write_output(path, "2", is_unrecorded_output=lambda _: True)
    assert path.read_text() == "7"


def test_claim_files_refuses_output_of_other_command(tmp_path):
    write_output(tmp_path / "out.csv", "1", "track")
    with pytest.raises(UserError, match="written by `track`"):
        write_output(tmp_path / "out.csv", "2")


def test_claim_files_refuses_own_output_that_is_an_input_by_another_name(tmp_path):
    write_output(tmp_path / "out.csv", "1")
    (tmp_path / "link.csv").symlink_to("out.csv")
    with pytest.raises(UserError, match="also an input"):
        write_output(tmp_path / "out.csv", "2", inputs=[None, tmp_path / "link.csv"])


def test_claim_files_keeps_file_that_appears_during_the_work(tmp_path):
    first, second = tmp_path / "a.csv", tmp_path / "b.csv"
    with pytest.raises(UserError, match="b.csv"), claim_files("predict", [first, second]) as claim:
        for path in (first, second):
            claim.get_staging_path(path).write_text("result")
        second.write_text("labels")
    assert read_tree(tmp_path) == {"b.csv": b"labels"}


def test_claim_files_keeps_backup_of_unrecorded_output_that_differs(tmp_path):
    for name, text in {"same.csv": "new", "other.csv": "old", "other.csv.bak": "older"}.items():
        (tmp_path / name).write_text(text)
    for name in ("same.csv", "other.csv"):
        write_output(tmp_path / name, "new", is_unrecorded_output=lambda _: True)
    backups = {path.name: path.read_text() for path in tmp_path.glob("*.bak*")}
    assert backups == {"other.csv.bak": "older", "other.csv.bak1": "old"}


def test_claim_files_fills_empty_file(tmp_path):
    (tmp_path / "out.csv").touch()
    write_output(tmp_path / "out.csv", "1")
    assert (tmp_path / "out.csv").read_text() == "1"


def test_claim_files_locks_and_writes_through_symbolic_link(tmp_path):
    path, link = tmp_path / "out.csv", tmp_path / "link.csv"
    link.symlink_to(path)
    with claim_files("predict", [path]), pytest.raises(UserError, match="another process"):
        write_output(link, "1")
    write_output(link, "2")
    assert link.is_symlink() and path.read_text() == "2"


def test_claim_files_removes_directories_that_it_created_on_failure(tmp_path):
    with limit_file_size(4), pytest.raises(UserError, match="out.csv: File too large"):
        write_output(tmp_path / "a/b/out.csv", "too long")
    assert read_tree(tmp_path) == {}


def test_claim_files_owns_old_content_if_interrupted_before_rename(tmp_path, monkeypatch):
    path = tmp_path / "out.csv"
    write_output(path, "1")
    record_calls(monkeypatch, records.shutil, "move", fail_at=0)
    with pytest.raises(KeyboardInterrupt):
        write_output(path, "2")
    assert path.read_text() == "1"
    write_output(path, "3")
    assert path.read_text() == "3"


@pytest.mark.slow
def test_claims_end_with_killed_process_and_next_writer_cleans_up(tmp_path):
    code = """
import os, signal
from pathlib import Path
from earthshine.common.file_io import write_atomically
from earthshine.common.outputs import claim_directory, claim_files
table, video, run = Path("out.csv"), Path("out.mp4"), Path("run")
with claim_files("track", [table, video]) as claim, claim_directory(run, "run.json"):
    claim.append_bytes(table, b"1")
    claim.append_bytes(table, b"2")
    claim.get_staging_path(video).write_text("partial")
    (run / "run.json").write_text("{}")
    with write_atomically(run / "targets/0.npz") as temporary_path:
        temporary_path.write_text("partial")
        os.kill(os.getpid(), signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -signal.SIGKILL
    assert (tmp_path / "out.csv").read_text() == "12" and list_temporary_paths(tmp_path)
    with (
        claim_files("track", [tmp_path / "out.csv", tmp_path / "out.mp4"]),
        claim_directory(tmp_path / "run", "run.json"),
    ):
        pass
    assert list_temporary_paths(tmp_path) == []


@pytest.mark.parametrize(("first", "second"), [("0/2", "0/2"), ("0/2", None), (None, "0/2")])
def test_claim_directory_refuses_overlapping_writer(tmp_path, first, second):
    with (
        claim_directory(tmp_path, "manifest.json", first),
        pytest.raises(UserError, match="another process"),
        claim_directory(tmp_path, "manifest.json", second),
    ):
        pass
    assert read_tree(tmp_path) == {}


@pytest.mark.parametrize(("name", "partitions"), [(".", ("0/2", "1/2")), ("onnx", (None, None))])
def test_claim_directory_keeps_temporary_file_of_live_writer(tmp_path, name, partitions):
    (tmp_path / "run.json").write_text("{}")
    path = tmp_path / name / "weights"
    with (
        claim_directory(path.parent, "run.json", partitions[0]),
        write_atomically(path) as temporary_path,
    ):
        temporary_path.write_text("whole")
        with claim_directory(tmp_path, "run.json", partitions[1]):
            pass
    assert path.read_text() == "whole"


def test_journal_skips_truncated_entry(tmp_path):
    path = tmp_path / "journal"
    with pytest.raises(OSError, match="too large"), open_journal(path) as journal:
        journal.append_entry("first", [1])
        with limit_file_size(path.stat().st_size + 12):
            journal.append_entry("second", [2])
    with pytest.raises(KeyboardInterrupt), open_journal(path) as journal:
        journal.append_entry("third", [3])
        raise KeyboardInterrupt
    with open_journal(path) as journal:
        assert list(map(journal.read_entry, ("first", "second", "third"))) == [[1], None, [3]]
    assert not path.exists()
