"""Damage to any file of a dataset is detected on loading, and the message's advice repairs it."""

import json
import os
import shutil
import struct
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from damage import (
    delete_file,
    edit_last_digit,
    empty_file,
    flip_bit,
    follow_advice,
    get_error_message,
    read_files,
    truncate_file,
)
from helpers import make_translation_pose

import earthshine
from earthshine import Dataset
from earthshine.dataset_tools import inspection, label_cache

FORMAT_1 = Path(__file__).parents[1] / "data/format_1"
LABEL_FILES = [f"labels/{index:09d}-{index + 1:09d}.parquet" for index in range(3)]
PASS_FILES = [f"layers/{index:09d}-{index + 1:09d}.zip" for index in range(3)]
CACHE_FILE = "packs/000000000-000000002.arrow"

pytestmark = pytest.mark.slow


def render_dataset(directory):
    """Three shards of one frame. The first two fill one label cache file."""
    poses = [make_translation_pose([0, 0, distance]) for distance in (2.25, 3.25, 4.25)]
    options = {"window": 16, "overrides": ["trace.shard_size=1"], "recipe": "nominal", "workers": 1}
    return earthshine.render(FORMAT_1 / "bracket.yaml", out=directory, poses=poses, **options)


def load_dataset(directory):
    dataset = Dataset(directory)
    dataset.verify_given_poses()
    layers = [dataset.layers(frame) for shard in dataset.shards for frame in shard]
    return dataset.targets, dataset.missing, dataset.labels, layers


def double_cached_distance(directory):
    """Flip the lowest exponent bit of the first frame's `z`."""
    original, damaged = struct.pack("<d", 2.25), struct.pack("<d", 4.5)
    (directory / CACHE_FILE).write_bytes(
        (directory / CACHE_FILE).read_bytes().replace(original, damaged, 1)
    )


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(label_cache, "_SHARDS_PER_CACHE_FILE", 2)
        yield render_dataset(tmp_path_factory.mktemp("original")).folder


@pytest.fixture
def directory(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


@pytest.fixture
def skip_contact_sheet(monkeypatch):
    monkeypatch.setattr(inspection, "draw_overview", lambda _, path: [str(path.write_text("PNG"))])


@pytest.mark.parametrize("damage", [flip_bit, truncate_file, empty_file, delete_file])
@pytest.mark.parametrize(
    "name",
    ["manifest.json", "checksums.json", "wanted.json", "poses.npy"]
    + ["targets/0.yaml", "targets/0.npz"],
)
def test_dataset_damage_is_named_and_repaired(original, directory, name, damage):
    damage(directory / name)
    message = get_error_message(load_dataset, directory)
    assert message.startswith(str(directory / name))
    assert get_error_message(earthshine.inspect, directory) == message
    follow_advice(message, partial(render_dataset, directory))
    assert read_files(directory) == read_files(original)


@pytest.mark.parametrize("name", ["manifest.json", "targets/0.yaml"])
def test_dataset_edit_that_still_parses_is_detected(directory, name):
    edit_last_digit(directory / name)
    assert "does not match its checksum" in get_error_message(load_dataset, directory)


def test_damaged_manifest_is_not_replaced_by_another_job(directory):
    truncate_file(directory / "manifest.json")
    before = read_files(directory)
    render_other = partial(earthshine.render, "boxsat", out=directory, frames=1)
    assert "a new output directory" in get_error_message(render_other)
    assert read_files(directory) == before


@pytest.mark.parametrize("content", ['{"frames": "12"}', '{"frames": 1e30}', "[3]", "{}"])
def test_invalid_frame_count_is_named_and_repaired(directory, content):
    (directory / "wanted.json").write_text(content)
    message = get_error_message(earthshine.Frames, directory)
    assert message.startswith(str(directory / "wanted.json"))
    follow_advice(message, partial(render_dataset, directory))
    assert len(earthshine.Frames(directory)) == 3


def test_label_file_from_another_shard_is_named_and_repaired(original, directory):
    shutil.copy(directory / LABEL_FILES[0], directory / LABEL_FILES[2])
    message = get_error_message(load_dataset, directory)
    assert message.startswith(str(directory / LABEL_FILES[2]))
    follow_advice(message, partial(render_dataset, directory))
    pd.testing.assert_frame_equal(Dataset(directory).labels, Dataset(original).labels)


@pytest.mark.usefixtures("skip_contact_sheet")
@pytest.mark.parametrize(
    ("copied", "expected"),
    [
        ([LABEL_FILES], LABEL_FILES),
        ([PASS_FILES], PASS_FILES),
        ([LABEL_FILES, PASS_FILES], PASS_FILES),
    ],
)
def test_inspect_lists_files_copied_from_another_shard(directory, copied, expected):
    for names in copied:
        shutil.copy(directory / names[0], directory / names[2])
    assert "delete it" in get_error_message(lambda: Dataset(directory).labels)
    assert earthshine.inspect(directory).damaged == [directory / expected[2]]


def test_label_file_damage_outside_its_pages_is_detected(directory):
    path = directory / LABEL_FILES[2]
    path.write_bytes(path.read_bytes().replace(b"range_m", b"range_l"))
    assert get_error_message(lambda: Dataset(directory).labels).startswith(str(path))


@pytest.mark.usefixtures("skip_contact_sheet")
@pytest.mark.parametrize("has_checksum", [True, False])
def test_damaged_label_cache_is_bypassed_listed_and_rebuilt(
    original, directory, caplog, has_checksum
):
    if not has_checksum:  # as in a dataset of format 1
        checksums = Dataset(directory).checksums
        entries = checksums.read_entries()
        checksums.path.unlink()
        checksums.record_files(entries.keys() - {directory / CACHE_FILE})
        assert not earthshine.inspect(directory).damaged
    double_cached_distance(directory)
    assert Dataset(directory).labels["z"].tolist() == [2.25, 3.25, 4.25]
    assert f"{CACHE_FILE} has no matching checksum" in caplog.text
    assert earthshine.inspect(directory).damaged == [directory / CACHE_FILE]
    render_dataset(directory)
    assert read_files(directory) == read_files(original)


def test_intact_label_cache_replaces_shard_reads(directory):
    empty_file(directory / LABEL_FILES[0])
    assert Dataset(directory).labels["z"].tolist() == [2.25, 3.25, 4.25]


@pytest.mark.parametrize(
    ("name", "damage"),
    [("targets/0.npz", truncate_file), ("targets/0.npz", flip_bit), ("targets/0.yaml", flip_bit)],
)
def test_format_1_target_damage_is_named_and_repaired(tmp_path, name, damage):
    directory = shutil.copytree(FORMAT_1 / "whole", tmp_path / "whole")
    manifest = Dataset(directory).manifest
    options = {"recipe": manifest.recipe, "camera": manifest.camera, "out": directory, "frames": 1}
    damage(directory / name)
    message = get_error_message(load_dataset, directory)
    assert message.startswith(str(directory / name))
    follow_advice(message, partial(earthshine.render, FORMAT_1 / "bracket.yaml", **options))
    assert Dataset(directory).targets[0].fingerprint == manifest.targets[0]
    assert json.loads((directory / "manifest.json").read_bytes())["format"] == 1


@pytest.mark.usefixtures("skip_contact_sheet")
def test_inspect_replaces_only_its_own_output(directory, tmp_path):
    user_file = tmp_path / "photo.png"
    user_file.write_bytes(b"the user's photograph")
    assert "photo.png" in get_error_message(partial(earthshine.inspect, directory, out=user_file))
    assert user_file.read_bytes() == b"the user's photograph"
    for _ in range(2):
        assert earthshine.inspect(directory, out=tmp_path / "sheet.png").picture.is_file()


def test_inspect_verifies_a_read_only_dataset(directory, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    flip_bit(directory / LABEL_FILES[2])
    report = earthshine.inspect(directory)
    assert (report.damaged, report.picture) == ([directory / LABEL_FILES[2]], None)
