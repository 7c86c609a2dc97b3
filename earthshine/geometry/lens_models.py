"""Recognizing which lens model a calibration file declares or implies."""

import re
from typing import Any

MODEL_KEY = re.compile(
    r"(camera|lens|dist|distortion|projection)?model(type|name|id)?|distortiontype|projection(type)?"
)
_MULTIPURPOSE_KEYS = ("distortion", "lens", "lenstype", "type", "cameratype")
_BROWN_CONRADY = re.compile(
    r"(simple)?(pinhole|radial)|perspective|rectilinear|standard|(full)?opencv|plumbbob"
    r"|rational(polynomial)?|(pinhole)?(radtan[458]?|radialtangential)|brown(conrady)?"
)
_UNDISTORTED = re.compile(r"none|rectified|(inverse|modified)brownconrady")
"""Models that equal ours if all coefficients are zero."""
_NON_PINHOLE = re.compile(
    r"fish[-_ ]?eye|kannala|equi(dist|rect|solid|\b)|omni(dir|\b)|(?<![a-z])spher|ftheta|stereogr",
    re.IGNORECASE,
)
_PRODUCT_NUMBER = re.compile(r"\d{3}")
_MAX_UNDECLARED_TANGENTIAL = 0.01
_REMEDY = "rectify the images, and give the pinhole calibration of the result"


def is_model_key(name: str, value: Any) -> bool:
    """Whether the key `name` declares a lens model. `model: IMX477` names a product instead."""
    if _NON_PINHOLE.search(f"{name} {value}"):
        return True
    if name in _MULTIPURPOSE_KEYS:
        return bool(
            _BROWN_CONRADY.fullmatch(_normalize_model_name(value))
            or _normalize_model_name(value) == "none"
        )
    is_product = not name.startswith(("dist", "projection")) and _PRODUCT_NUMBER.search(str(value))
    return bool(MODEL_KEY.fullmatch(name)) and value not in (None, "", []) and not is_product


def check_models(models: dict[str, Any]) -> None:
    """Raise `ValueError` if a key of `models` declares anything but OpenCV's pinhole model."""
    for key, value in models.items():
        model = _normalize_model_name(value)
        is_disabled_flag = _NON_PINHOLE.search(key) and model in ("0", "false", "no", "none")
        if not (
            is_disabled_flag or _BROWN_CONRADY.fullmatch(model) or _UNDISTORTED.fullmatch(model)
        ):
            raise ValueError(
                f"{key} = {str(value)[:60]} declares a fisheye or other unsupported model, "
                f"not a pinhole with radial-tangential distortion; {_REMEDY}"
            )


def check_coefficients(coefficients: dict[str, float], models: dict[str, Any], text: str) -> None:
    """Raise `ValueError` if `coefficients`, by name, may belong to another model than OpenCV's.

    `models` are the file's declarations, and `text` is all of its keys and values.
    """
    if not any(coefficients.values()):
        return
    for key, value in models.items():
        if _UNDISTORTED.fullmatch(_normalize_model_name(value)):
            raise ValueError(f"{key} = {value} is supported only with zero coefficients; {_REMEDY}")
    if coefficients.get("k4") and not {"k5", "k6"} <= coefficients.keys():
        raise ValueError(
            f"k4 = {coefficients['k4']:g} without k5 and k6 belongs to a fisheye or other "
            f"unsupported model; {_REMEDY}"
        )
    if models:
        return
    tangential = max(abs(coefficients.get(name, 0)) for name in ("p1", "p2"))
    has_fisheye_values = "k3" not in coefficients and tangential > _MAX_UNDECLARED_TANGENTIAL
    if has_fisheye_values or _NON_PINHOLE.search(text):
        cause = "its four coefficients suggest" if has_fisheye_values else "its text suggests"
        raise ValueError(
            f"it declares no model, and {cause} a fisheye lens, which is not supported; add "
            f"distortion_model: plumb_bob if the coefficients are k1 k2 p1 p2, or else {_REMEDY}"
        )


def _normalize_model_name(value: Any) -> str:
    """Return a model's name in lower case, without separators or librealsense's prefix."""
    return re.sub(r"^(rs2)?distortion", "", re.sub(r"[^a-z0-9]", "", str(value).lower()))
