"""What the source may assume of the libraries that it imports."""

import ast
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import cv2
import pytest
from huggingface_hub.constants import HF_HUB_CACHE

import earthshine
from earthshine.networks.pretrained import fetch_hub_weights
from earthshine.networks.settings import NetworkSettings

SOURCES = sorted(Path(earthshine.__file__).parent.rglob("*.py"))
CONTRIB_IN_OPENCV_5 = {"HOGDescriptor", "CascadeClassifier", "ml", "gapi", "AKAZE", "BRISK", "KAZE"}
FLAG_POSITIONS = {"imdecode": 1, "cvtColor": 1, "remap": 3, "VideoCapture": 1, "putText": 3}


def get_opencv_attribute(node):
    is_opencv = isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "cv2"
    return node.attr if is_opencv else None


def test_opencv_calls_are_compatible_with_versions_4_and_5():
    nodes = [node for path in SOURCES for node in ast.walk(ast.parse(path.read_bytes()))]
    names = set(filter(None, map(get_opencv_attribute, nodes)))
    assert "remap" in names and names <= set(dir(cv2)) - CONTRIB_IN_OPENCV_5
    for call in (
        node for node in nodes if isinstance(node, ast.Call) and get_opencv_attribute(node.func)
    ):
        flags = [
            keyword.value for keyword in call.keywords if keyword.arg in ("flags", "interpolation")
        ]
        flags += call.args[FLAG_POSITIONS.get(call.func.attr, 99) :][:1]
        assert not any(isinstance(flag, ast.Constant) for flag in flags), ast.unparse(call)


OFFLINE_SCRIPT = """
import os, sys
def exit_on_network_access(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        os._exit(9)
sys.addaudithook(exit_on_network_access)
import earthshine
from earthshine.imaging.albumentations_adapter import AlbumentationsPipeline
from earthshine.networks.backbones import Backbone
from earthshine.networks.settings import NetworkSettings
[getattr(earthshine, name) for name in earthshine.__all__]
AlbumentationsPipeline({"transform": {"__class_fullname__": "Compose", "transforms": []}})
Backbone(NetworkSettings(), "hub")
print(earthshine.doctor().describe())
earthshine.Predictor.load(earthshine.export(sys.argv[1], out="export"))
"""


@pytest.mark.slow
def test_api_makes_no_network_request_with_cached_weights(tmp_path):
    fetch_hub_weights(NetworkSettings().backbone)
    opt_out_variables = ("NO_ALBUMENTATIONS_UPDATE", "ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME")
    environment = {
        name: value for name, value in os.environ.items() if name not in opt_out_variables
    }
    environment |= {"HOME": str(tmp_path), "HF_HUB_CACHE": HF_HUB_CACHE}
    command = [sys.executable, "-c", OFFLINE_SCRIPT, Path(__file__).parent / "data/format_1/run"]
    report = subprocess.check_output(command, env=environment, cwd=tmp_path, text=True)
    assert "Cycles on" in report and "Every command can run here" in report
    # ONNX Runtime's telemetry is native code, which no hook sees. It starts by storing an id.
    assert not list(tmp_path.rglob("Microsoft"))


@pytest.mark.slow
def test_doctor_reports_missing_system_library(run_cli, tmp_path, monkeypatch):
    (tmp_path / "bpy.py").write_text("raise ImportError('libXi.so.6: cannot open shared object')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    status, report, _ = run_cli("doctor")
    assert status == 1 and "apt-get install" in report and f"torch {version('torch')}" in report
    assert report.count("MISSING") == 1 and "Rendering will not work" in report
