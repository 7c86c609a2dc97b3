"""A render resumes only with the randomizers and background files with which it started."""

import json
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from damage import get_error_message, read_files

import earthshine
from earthshine.imaging.image_io import write_image
from earthshine.randomizers.randomizer_fingerprint import compute_randomizer_fingerprint
from earthshine.renderer import render as render_module

SCRIPT = '''
import argparse, dataclasses, functools, logging, pathlib, threading
import numpy as np, scipy.stats

LIMIT, TABLE, KINDS = 20, np.array([1.0, 2.0]), {"foil", "paint", "metal"}
options = argparse.Namespace(gain=3, frame_count=10)
log, lock, unseeded = logging.getLogger("script"), threading.Lock(), np.random.default_rng()
distribution, directory = scipy.stats.norm(0, 7), pathlib.Path("textures")

@functools.cache
def scale(value):
    return scale(value - 1) if value else 1.5

@dataclasses.dataclass
class Offset:
    """Shifts a value."""
    amount: float
    def __call__(self, value):
        return value + self.amount * 11

def make_randomizer(closure_value):
    offset = Offset(0.25)
    def randomize(frame, rng, default=4, *, bound=0):
        """Samples a phase angle."""
        log.debug("%s", (lock, unseeded, distribution, directory, KINDS))  # a comment
        phase = rng.uniform(0, LIMIT) * scale(2) * options.gain + TABLE[0] + closure_value
        return dataclasses.replace(frame, custom={"phase": offset(np.sin(phase)) + 100})
    return functools.partial(randomize, bound=6)

randomizer = make_randomizer(5)
'''


def load_randomizer(source):
    namespace = {"__name__": __name__}
    exec(source, namespace)
    return namespace["randomizer"]


@pytest.fixture
def render_without_workers(monkeypatch, tmp_path):
    monkeypatch.setattr(render_module, "_render_missing_shards", lambda *_: None)
    return partial(earthshine.render, "boxsat", out=tmp_path / "frames", frames=1)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("+ 100", "+ 101"),
        ("np.sin", "np.cos"),
        ("= 20,", "= 21,"),
        ("2.0]", "2.5]"),
        ('"paint"', '"glass"'),
        ("gain=3", "gain=4"),
        ("norm(0, 7)", "norm(0, 8)"),
        ('"textures"', '"others"'),
        ("else 1.5", "else 1.6"),
        ("* 11", "* 12"),
        ("0.25", "0.26"),
        ("default=4", "default=5"),
        ("bound=6", "bound=7"),
        ("make_randomizer(5)", "make_randomizer(6)"),
    ],
)
def test_randomizer_fingerprint_changes_with_code_or_values(old, new):
    edited = load_randomizer(SCRIPT.replace(old, new))
    assert compute_randomizer_fingerprint(edited) != compute_randomizer_fingerprint(
        load_randomizer(SCRIPT)
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# a comment", "# another\n\n"),
        ("Samples a phase angle", "Reworded"),
        ("Shifts a value", "Reworded"),
        ("frame_count=10", "frame_count=20"),
    ],
)
def test_randomizer_fingerprint_ignores_edits_with_no_effect(old, new):
    assert old in SCRIPT
    edited = load_randomizer(SCRIPT.replace(old, new))
    assert compute_randomizer_fingerprint(edited) == compute_randomizer_fingerprint(
        load_randomizer(SCRIPT)
    )


@pytest.mark.slow
def test_randomizer_fingerprint_is_equal_in_another_process():
    statement = (
        f"from {compute_randomizer_fingerprint.__module__} import "
        f"{compute_randomizer_fingerprint.__name__} as compute"
    )
    command = [sys.executable, "-c", f"{SCRIPT}\n{statement}\nprint(compute(randomizer))"]
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    output = subprocess.check_output(command, env=environment, text=True, timeout=120)
    assert output.strip() == compute_randomizer_fingerprint(load_randomizer(SCRIPT))


def test_render_refuses_edited_randomizer_until_it_is_declared_equal(render_without_workers):
    directory = render_without_workers(randomizers=[load_randomizer(SCRIPT)]).folder
    render_without_workers(randomizers=[load_randomizer(SCRIPT)], frames=2)
    before, edited = read_files(directory), load_randomizer(SCRIPT.replace("+ 100", "+ 101"))
    message = get_error_message(partial(render_without_workers, randomizers=[edited]))
    assert "other code or values in the randomizer" in message and read_files(directory) == before
    edited.fingerprint = message.split("'")[-2]
    render_without_workers(randomizers=[edited])


def test_render_warns_that_format_1_has_no_fingerprints(render_without_workers, caplog):
    dataset = render_without_workers(randomizers=[load_randomizer(SCRIPT)])
    document = {key: value for key, value in dataset.stored_manifest.items() if "finger" not in key}
    dataset.checksums.path.unlink()
    (dataset.folder / "manifest.json").write_text(json.dumps(document | {"format": 1}))
    render_without_workers(randomizers=[load_randomizer(SCRIPT)])
    assert "is of format 1, so changes to its randomizers" in caplog.text


@pytest.mark.parametrize(
    ("key", "name", "changed_name"),
    [
        ("photographs", "", "a.bmp"),
        ("photographs", "", "added.bmp"),
        ("panoramas", "", "a.bmp"),
        ("earth.day_map", "a.bmp", "a.bmp"),
    ],
)
def test_render_refuses_changed_backgrounds_until_they_are_restored(
    render_without_workers, tmp_path, key, name, changed_name
):
    directory, image = tmp_path / "backgrounds", np.zeros((8, 16, 3), np.uint8)
    write_image(directory / "a.bmp", image)
    render = partial(render_without_workers, overrides=[f"environment.{key}={directory / name}"])
    render()
    write_image(directory / changed_name, image + 1)
    assert f"other background files at {directory / name}" in get_error_message(render)
    (directory / changed_name).unlink()
    write_image(directory / "a.bmp", image)
    assert render(frames=2).missing == [range(0, 1), range(1, 2)]
