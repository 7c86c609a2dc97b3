import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from helpers import CAMERAS, KNOWN_POSE, train_for_steps
from hypothesis import settings

import earthshine
from earthshine import cli

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

SLOW_FIXTURES = {"dataset", "clutter_dataset", "single_pose_dataset", "textured_dataset", "run"}


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects
def pytest_collection_modifyitems(items):
    """Mark as slow each test that depends on a fixture that renders or trains."""
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames) - _get_parameter_names(item):
            item.add_marker(pytest.mark.slow)


def _get_parameter_names(item):
    return set(item.callspec.params) if hasattr(item, "callspec") else set()


@pytest.fixture(scope="session")
def public_data():
    directory = os.environ.get("EARTHSHINE_TEST_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("EARTHSHINE_TEST_DATA does not name the directory of public test data")
    return Path(directory)


@pytest.fixture(scope="session")
def boxsat():
    return earthshine.load_target("boxsat")


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """Four rendered frames of boxsat."""
    return earthshine.render("boxsat", out=tmp_path_factory.mktemp("frames"), frames=4, window=128)


@pytest.fixture(scope="session")
def clutter_dataset(tmp_path_factory):
    """Three small, uncapped frames of boxsat and hexsat in clutter, with lens distortion."""
    options = {
        "frames": 3,
        "recipe": "clutter",
        "camera": CAMERAS["distorted"].scale_resolution(0.4),
    }
    directory = tmp_path_factory.mktemp("clutter")
    return earthshine.render("boxsat", "hexsat", out=directory, **options)


@pytest.fixture(scope="session")
def single_pose_dataset(tmp_path_factory):
    options = {"recipe": "nominal", "camera": CAMERAS["plain"], "window": 128}
    directory = tmp_path_factory.mktemp("single_pose")
    return earthshine.render("boxsat", out=directory, poses=[KNOWN_POSE] * 2, **options)


@pytest.fixture(scope="session")
def run(single_pose_dataset, tmp_path_factory, worker_id):
    """Small default networks, fitted to `single_pose_dataset`. xdist workers share one training."""
    worker_directory = tmp_path_factory.getbasetemp()
    session_directory = worker_directory if worker_id == "master" else worker_directory.parent
    shared_run = session_directory / "shared run"
    overrides = ["batch=8", "heatmap.crop=96", "detector.crop=64", "heatmap.time_share=1.5"]
    with FileLock(shared_run.with_suffix(".lock")):
        if not shared_run.exists():
            train_for_steps(
                single_pose_dataset,
                out=worker_directory / "training",
                steps=228,
                overrides=overrides,
            ).rename(shared_run)
    return shutil.copytree(shared_run, worker_directory / "run")


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """Return a function that runs the command line and returns its exit status, stdout, stderr."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["earthshine", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return exit_info.value.code or 0, *capsys.readouterr()

    handler = signal.getsignal(signal.SIGTERM)
    yield call
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def run_cli_expecting_error(run_cli):
    """Return a function that runs a command that must fail, and returns its one error line."""

    def call(*arguments):
        status, stdout, stderr = run_cli(*arguments)
        assert (status, stdout) == (2, "")
        (line,) = stderr.splitlines()
        assert line.startswith("error: ")
        return line

    return call
