"""Reading a calibration file in JSON, YAML or OpenCV's XML, and checking its plausibility."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from earthshine.common import limits
from earthshine.common.errors import UserError, format_names, wrap_parse_errors
from earthshine.common.settings import normalize_key_case, validate_settings
from earthshine.common.yaml_io import build_unique_mapping, parse_json, read_documents
from earthshine.geometry.camera import Camera
from earthshine.geometry.camera_entries import CalibrationEntry
from earthshine.geometry.camera_keys import parse_entries

log = logging.getLogger(__name__)

_EXPECTED_FORMAT = (
    "a pinhole calibration from SPEED+, BOP, OpenCV, ROS or Kalibr (JSON, YAML or XML)"
)
_DOWNSCALE_REMEDY = "scale the camera and its images down"
_MAX_SIDE_PER_FOCAL_LENGTH = 10  # a field of view of 157°
_MAX_TANGENTIAL = 0.5
_MATRIX_KEYS = {"rows", "cols", "sizes", "dt", "type_id", "data"}


def load_camera(source: str | Path | Camera) -> Camera:
    """Return the camera of a calibration file, or `source` itself if it is a `Camera`."""
    if isinstance(source, Camera):
        check_intrinsics(source, "camera")
        return source
    path = Path(source)
    with wrap_parse_errors(path, _EXPECTED_FORMAT):
        entries = [entry for document in _parse_file(path) for entry in _flatten(document, "")]
        fields, unused_keys = parse_entries(entries)
        camera = validate_settings(Camera, fields, path)
    limits.require_within_limit(
        limits.MAX_PIXELS, camera.width * camera.height, "pixels", path, _DOWNSCALE_REMEDY
    )
    check_intrinsics(camera, path)
    _check_principal_point(camera, path)
    if unused_keys:
        log.warning("%s: these keys are not used: %s", path, format_names(unused_keys))
    return camera


def check_intrinsics(camera: Camera, source: object) -> None:
    """Raise `UserError` for values that no pinhole camera has, such as a focal length in metres."""
    for name, focal_length, side in (
        ("fx", camera.fx, camera.width),
        ("fy", camera.fy, camera.height),
    ):
        if side > _MAX_SIDE_PER_FOCAL_LENGTH * focal_length:
            raise UserError(
                f"{source}: {name} = {focal_length:g} is too small for a {camera.width}x"
                f"{camera.height} image; give it in pixels (focal length / pixel pitch), "
                "not in metres, in millimetres or normalized"
            )
    if any(abs(value) > _MAX_TANGENTIAL for value in camera.distortion[2:4]):
        raise UserError(
            f"{source}: tangential distortion p1, p2 = {camera.distortion[2:4]} is implausible; "
            "give k1 k2 p1 p2 [k3 [k4 k5 k6]] in this order, with decimal points"
        )


def _check_principal_point(camera: Camera, path: Path) -> None:
    point = f"the principal point cx, cy = {camera.cx:g}, {camera.cy:g}"
    if max(abs(camera.cx), abs(camera.cy)) <= 1:
        raise UserError(
            f"{path}: {point} is normalized or an offset; give it in pixels from the top left"
        )
    if not (0 <= camera.cx <= camera.width and 0 <= camera.cy <= camera.height):
        size = f"{camera.width}x{camera.height}"
        log.warning("%s: %s is outside the %s image; check the size", path, point, size)


def _parse_file(path: Path) -> list[Any]:
    """Return the file's documents. `ros2 topic echo` writes one for each message."""
    content = limits.read_bytes_within_limit(limits.MAX_SETTINGS_BYTES, path)
    if path.suffix.lower() == ".xml":
        return [_convert_element(ElementTree.fromstring(content))]
    return [parse_json(content)] if path.suffix.lower() == ".json" else read_documents(path)


def _convert_element(element: ElementTree.Element) -> Any:
    """Return an element of OpenCV's XML as the mapping, list or text that its YAML would hold."""
    if not len(element):
        words = (element.text or "").replace('"', "").split()
        return words[0] if len(words) == 1 else words
    if all(child.tag == "_" for child in element):
        return list(map(_convert_element, element))
    return build_unique_mapping([(child.tag, _convert_element(child)) for child in element])


def _flatten(value: Any, key: str) -> Iterator[CalibrationEntry]:
    """Yield each leaf under its dotted key. OpenCV's and ROS's matrices are leaves."""
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        if not key:
            raise ValueError("it holds no keys")
        yield CalibrationEntry(key, value)
    elif "data" in (names := {str(name).lower() for name in value}) and names <= _MATRIX_KEYS:
        yield CalibrationEntry(key, normalize_key_case(value)["data"])
    else:
        for name, child in value.items():
            yield from _flatten(child, f"{key}.{name}" if key else str(name))
