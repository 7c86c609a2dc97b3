"""`RenderPasses` as a few ordinary image files. docs/formats.md describes them."""

import json
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from earthshine.geometry.array_ops import Array, to_float32
from earthshine.geometry.camera import Camera
from earthshine.imaging.image_io import quantize_image
from earthshine.imaging.render_passes import RenderPasses
from earthshine.randomizers.frame import LIGHT_GROUPS

_JPEG_OPTIONS = (cv2.IMWRITE_JPEG_QUALITY, 92)
# OpenCV's default only encodes runs. String matching makes the depth of a plane a third smaller.
_LABEL_PNG_OPTIONS = (
    *(cv2.IMWRITE_PNG_COMPRESSION, 3),
    *(cv2.IMWRITE_PNG_STRATEGY, cv2.IMWRITE_PNG_STRATEGY_DEFAULT),
)
_LOG_KNEE_FRACTION = 0.02  # of a pass's mean; the code is linear below, logarithmic above


def encode_render_passes(passes: RenderPasses, lossy: bool) -> dict[str, bytes]:
    """Return file contents by name. `lossy` stores radiance as 8-bit JPEG, not 16-bit PNG."""
    bits = 8 if lossy else 16
    files, scales = {}, {}
    for group, radiance in zip(LIGHT_GROUPS, passes.radiance, strict=True):
        code, scales[group] = _compress_radiance(radiance)
        name = group + _get_radiance_suffix(lossy)
        pixels = quantize_image(cv2.cvtColor(code, cv2.COLOR_RGB2BGR), bits)
        files[name] = _encode_image_file(name, pixels, _JPEG_OPTIONS if lossy else ())
    depth_bits = bits if passes.instances.max() <= 1 else 16  # several span more depth
    depth_code, scales["depth"] = _compress_depth(passes.depth, 2**depth_bits - 1)
    planes = {
        "alpha.png": quantize_image(passes.alpha, 8),
        "parts.png": passes.parts,
        "instances.png": passes.instances,
        "depth.png": depth_code.astype(f"uint{depth_bits}"),
    }
    files |= {
        name: _encode_image_file(name, plane, _LABEL_PNG_OPTIONS) for name, plane in planes.items()
    }
    header = {"window": passes.window.model_dump(), "lossy": lossy, "scales": scales}
    return files | {"layers.json": json.dumps(header).encode()}


def decode_render_passes(read_file: Callable[[str], bytes]) -> RenderPasses:
    def decode_image(name: str) -> Array:
        return np.asarray(
            cv2.imdecode(np.frombuffer(read_file(name), np.uint8), cv2.IMREAD_UNCHANGED)
        )

    header = json.loads(read_file("layers.json"))
    scales = header["scales"]
    suffix = _get_radiance_suffix(header["lossy"])
    alpha = decode_image("alpha.png").astype(np.float32) / 255
    radiance = np.stack(
        [_expand_radiance(decode_image(group + suffix), *scales[group]) for group in LIGHT_GROUPS]
    )
    radiance *= (alpha > 0)[..., None]  # JPEG rings beyond the silhouette
    return RenderPasses(
        window=Camera(**header["window"]),
        radiance=radiance,
        alpha=alpha,
        parts=decode_image("parts.png"),
        instances=decode_image("instances.png"),
        depth=_expand_depth(decode_image("depth.png"), *scales["depth"]),
    )


def _get_radiance_suffix(lossy: bool) -> str:
    return ".jpg" if lossy else ".png"


def _compress_radiance(radiance: Array) -> tuple[Array, tuple[float, float]]:
    knee = max(_LOG_KNEE_FRACTION * float(radiance.mean()), 1e-9)
    peak = max(float(radiance.max()), knee)
    return np.log1p(to_float32(radiance) / knee) / float(np.log1p(peak / knee)), (knee, peak)


def _expand_radiance(code_bgr: Array, knee: float, peak: float) -> Array:
    levels = np.linspace(0, 1, np.iinfo(code_bgr.dtype).max + 1)
    table = (knee * np.expm1(levels * np.log1p(peak / knee))).astype(np.float32)
    return table.take(cv2.cvtColor(code_bgr, cv2.COLOR_BGR2RGB))


def _compress_depth(depth: Array, max_code: int) -> tuple[Array, tuple[float, float]]:
    """Return codes and (near, far). 0 is no surface; 1 to `max_code` are spaced geometrically."""
    has_surface = depth > 0
    near, far = (
        (float(depth[has_surface].min()), float(depth.max())) if has_surface.any() else (1.0, 1.0)
    )
    code = np.zeros(depth.shape)
    span = max(np.log(far / near), 1e-12)
    code[has_surface] = 1 + np.round(
        np.log(depth[has_surface].astype(float) / near) / span * (max_code - 1)
    )
    return code, (near, far)


def _expand_depth(code: Array, near: float, far: float) -> Array:
    table = np.append(0, np.geomspace(near, far, np.iinfo(code.dtype).max))
    return table.astype(np.float32).take(code)


def _encode_image_file(name: str, pixels: Array, options: Sequence[int]) -> bytes:
    return cv2.imencode(name[-4:], pixels, options)[1].tobytes()
