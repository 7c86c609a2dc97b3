"""Input over a limit is rejected before the memory that it requires is allocated."""

import json
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import trimesh
import yaml
from hypothesis import given, strategies

from earthshine import UserError
from earthshine.common.yaml_io import parse_yaml

MEMORY_LIMITED_SCRIPT = """
import json, resource, sys, psutil, earthshine
from pathlib import Path
from earthshine.imaging.image_io import read_image
render, init = earthshine.render, earthshine.init
cap = psutil.Process().memory_info().vms + 2**29
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for call in json.loads(sys.argv[1]):
    try:
        eval(call)
    except earthshine.UserError as error:
        print(error)
"""
ALIAS_EXPANSION_YAML = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
EXPECTED_ERRORS_BY_CALL = {
    "render('boxsat', out='o', recipe='laughs.yaml')": "1,000,000 values",
    "render('boxsat', out='o', recipe='loop.yaml')": "32 levels",
    "render('boxsat', out='o', camera='deep.yaml')": "nesting",
    "render('boxsat', out='o', overrides=['look=' + '[' * 99])": "32 levels",
    "render('boxsat', out='o', camera='deep.json')": "nested too deeply",
    "render('boxsat', out='o', camera='vast.json')": "150,000,000 pixels",
    "render('boxsat', out='o', frames=10**7 + 1)": "10000000 frames",
    "render('boxsat', out='o', poses='long.csv')": "1,073,741,824 bytes",
    "render('long.yaml', out='o')": "16,777,216 bytes",
    "init('long.stl', units='m', out='o.yaml')": "10,000,000 triangles",
    "init('vast.ply', units='m', out='o.yaml')": "10,000,000 triangles",
    "init('vast.obj', units='m', out='o.yaml')": "10,000,000 triangles",
    "init('copies.glb', units='m', out='o.yaml')": "10,000,000 triangles",
    "init('box.stl', units='m', keypoints='many.txt', symmetry='none', out='o.yaml')": "1,000 key",
    "read_image(Path('vast.png'))": "150,000,000 pixels",
}


def write_oversized_files(directory):
    def encode_png_chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    size = encode_png_chunk(b"IHDR" + struct.pack(">IIBBBBB", 30_000, 30_000, 8, 2, 0, 0, 0))
    camera = dict.fromkeys(("width", "height", "fx", "fy", "cx", "cy"), 30_000)
    files = {
        "laughs.yaml": ALIAS_EXPANSION_YAML.encode(),
        "loop.yaml": b"look: &again [*again]",
        "deep.yaml": b"k: " + b"[" * 10**6,
        "deep.json": b"[" * 10**6,
        "vast.json": json.dumps(camera).encode(),
        "vast.ply": b"ply\nformat ascii 1.0\nelement face 900000000\nend_header\n",
        "vast.obj": b"v 0 0 0\nv 0 1 0\nv 1 0 0" + b"\nf 1 2 3" * 10_100_000,
        "vast.png": b"\x89PNG\r\n\x1a\n"
        + size
        + encode_png_chunk(b"IDAT" + zlib.compress(bytes(99))),
    }
    for name, content in files.items():
        (directory / name).write_bytes(content)
    for name in ("long.csv", "long.yaml", "long.stl"):
        with (directory / name).open("wb") as sparse:
            sparse.write(bytes(80) + struct.pack("<I", 10**8))
            sparse.truncate(84 + 50 * 10**8)
    scene = trimesh.Scene({"ball": trimesh.creation.icosphere(5)})
    for number in range(600):
        scene.graph.update(f"copy {number}", geometry="ball")
    scene.export(directory / "copies.glb")
    trimesh.creation.box().export(directory / "box.stl")
    np.savetxt(directory / "many.txt", np.random.default_rng(0).uniform(-0.5, 0.5, (1001, 3)))


@pytest.mark.slow
def test_limits_reject_input_within_512_mib(tmp_path):
    write_oversized_files(tmp_path)
    command = [
        sys.executable,
        "-c",
        MEMORY_LIMITED_SCRIPT,
        json.dumps(list(EXPECTED_ERRORS_BY_CALL)),
    ]
    lines = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    for line, limit in zip(lines, EXPECTED_ERRORS_BY_CALL.values(), strict=True):
        assert limit in line
    assert not (tmp_path / "o").exists()


@given(
    strategies.recursive(
        strategies.integers() | strategies.text(max_size=3),
        lambda inner: strategies.lists(inner) | strategies.dictionaries(strategies.text(), inner),
        max_leaves=12,
    )
)
def test_parse_yaml_accepts_ordinary_aliases(value):
    content = {"first": value, "again": value}
    assert parse_yaml(yaml.safe_dump(content), "test") == content


def test_parse_yaml_counts_nesting_through_alias():
    half = "[" * 20 + "{}" + "]" * 20
    parse_yaml(f"a: &a {half.format(0)}\nb: *a", "test")
    with pytest.raises(UserError, match="32 levels"):
        parse_yaml(f"a: &a {half.format(0)}\nb: {half.format('*a')}", "test")
