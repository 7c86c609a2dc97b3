"""Fixtures and measurements for the tests of model import."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from earthshine.common.color import convert_linear_to_srgb
from earthshine.rasterizer.numpy_backend import rasterize_triangles
from earthshine.targets.importers import blender as blender_module


@pytest.fixture(scope="module")
def call_blender():
    """Calls a function of `blender_scripts` in one Blender process, and returns its reply."""
    command = [sys.executable, str(Path(__file__).with_name("blender_scripts.py"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def call_function(*request):
            process.stdin.write(json.dumps(list(map(str, request))).encode() + b"\n")
            process.stdin.flush()
            return json.loads(process.stdout.readline())

        yield call_function


@pytest.fixture
def shared_blender(call_blender, monkeypatch, tmp_path_factory):
    """Has imports run in the module's Blender process, and lists the files that they were of."""
    imported_paths, result_path = [], tmp_path_factory.getbasetemp() / "blender_result.pickle"

    def run_worker(path):
        imported_paths.append(path)
        log = call_blender("run_worker", path, result_path)["log"]
        return pickle.loads(result_path.read_bytes()), log

    monkeypatch.setattr(blender_module, "run_worker", run_worker)
    return imported_paths


def render_base_colors(mesh, side=32):
    """Return 8-bit sRGB (side, side, 3) from +z, spanning the longest side, and NaN for no face."""
    points = (mesh.vertices - mesh.center) / mesh.size.max() * (side, -side, -side)
    corners = (points + (side - 1) / 2 + (0, 1e-6, 0))[mesh.faces]
    face_indices = rasterize_triangles(corners, side, side)
    image = np.full((side, side, 3), np.nan)
    for row, column in np.argwhere(face_indices >= 0):
        face = face_indices[row, column]
        part = mesh.face_parts[face]
        index = face - np.searchsorted(mesh.face_parts, part)
        weights = np.linalg.solve(np.vstack([corners[face, :, :2].T, [1, 1, 1]]), [column, row, 1])
        color = mesh.appearances[part].compute_colors(
            lambda values, at=(index, weights): at[1] @ values[at[0]]
        )
        image[row, column] = 255 * convert_linear_to_srgb(color.clip(0, 1))
    return image


def sample_stripes(mesh):
    """Return the sRGB colours (4, 3) of a plate's four vertical quarters."""
    return render_base_colors(mesh, 4)[1]


def get_warnings(caplog):
    records = (record for record in caplog.records if record.name.startswith("earthshine"))
    return [record.getMessage() for record in records if record.levelname == "WARNING"]
