"""Small inputs and failure injection for the tests of outputs."""

import io
import resource
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
from matplotlib.figure import Figure

import earthshine
from earthshine.imaging.image_io import write_image
from earthshine.inference.pipeline import InferencePipeline

STORED = Path(__file__).parent / "data/format_1"
STORED_RUN = STORED / "run"


def export_stored_run(tmp_path_factory):
    """Return the export, which is written once for each test process."""
    directory = tmp_path_factory.getbasetemp() / "stored_run_export"
    return directory if directory.exists() else earthshine.export(STORED_RUN, out=directory)


def write_test_images(directory, image_count):
    """Write distinct 96x72 images that the stored run finds its target in, and their camera."""
    labeled_image = earthshine.finish(earthshine.Dataset(STORED / "capped"), 0, scale=1)
    for index in range(image_count):
        write_image(directory / f"{index}.png", np.roll(labeled_image.image, index, axis=1))
    (directory / "camera.json").write_text(labeled_image.camera.model_dump_json())
    return directory


@contextmanager
def cache_estimates():
    """Load each run once and predict each image once, for tests that count calls or check files."""
    original = InferencePipeline.predict
    load_cached = cache(InferencePipeline.load)
    results = {}

    def predict_cached(pipeline, queries):
        key = queries[0].image.pixels.tobytes()
        if key not in results:
            results[key] = original(pipeline, queries)
        return results[key]

    with (
        patch.object(
            InferencePipeline, "load", lambda run, refine: load_cached(Path(run).resolve(), refine)
        ),
        patch.object(InferencePipeline, "predict", predict_cached),
        patch.object(earthshine.Predictor, "refines_boxes", False),  # one call for a tracked frame
    ):
        yield


def cache_figures():
    """Return a patch that draws one PNG for each figure size, for tests that ignore its content."""
    original = Figure.savefig
    images = {}

    def save_cached(figure, file, **options):
        key = *figure.get_size_inches(), options.get("dpi")
        if key not in images:
            images[key] = io.BytesIO()
            original(figure, images[key], **options | {"format": "png"})
        write = file.write_bytes if isinstance(file, Path) else file.write
        write(images[key].getvalue())

    return patch.object(Figure, "savefig", save_cached)


def read_tree(directory):
    """Return the content of every file below `directory`, and None for each subdirectory."""
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() if path.is_file() else None
        for path in directory.rglob("*")
    }


def list_temporary_paths(directory):
    """Return the hidden paths below `directory`, other than ownership records."""
    return [path for path in directory.rglob(".*") if path.suffix != ".earthshine"]


@contextmanager
def limit_file_size(byte_count):
    """Make writes past `byte_count` fail, as `ulimit -f` does, and as they do on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def record_calls(monkeypatch, owner, name, fail_at=None, error=KeyboardInterrupt):
    """Return a list of the arguments of each call. Call number `fail_at`, from 0, raises once."""
    original, calls = getattr(owner, name), []
    errors = [error]

    def call_original(*arguments, **options):
        if len(calls) == fail_at and errors:
            raise errors.pop()
        calls.append(arguments)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, call_original)
    return calls
