"""The methods that `--model` can name. A package is imported on first use, so `--help` is fast."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from earthshine.common.errors import UserError

if TYPE_CHECKING:
    from earthshine.methods.spec import MethodSpec

METHOD_PACKAGES = {
    "heatmap": "earthshine.methods.heatmap",
    "segmentation": "earthshine.methods.segmentation",
    "detector": "earthshine.methods.detector",
    "faster_rcnn": "earthshine.methods.faster_rcnn",
    "descriptor": "earthshine.methods.descriptor",
    "viewpoint": "earthshine.methods.viewpoint",
    "drogue": "earthshine.methods.drogue",
}
"""Each package declares its `MethodSpec` as `SPEC`."""


def get_method(name: str) -> MethodSpec:
    if name not in METHOD_PACKAGES:
        raise UserError(
            f"there is no model '{name}'; choose one of {', '.join(METHOD_PACKAGES)}, "
            "or upgrade Earthshine"
        )
    method: MethodSpec = import_module(METHOD_PACKAGES[name]).SPEC
    return method
