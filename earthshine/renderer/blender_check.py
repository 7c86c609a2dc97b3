"""Checks that Blender loads, with a remedy for each cause of failure."""

import re
import subprocess
import sys

from earthshine.common.errors import UserError

_PROBE_TIMEOUT_S = 180
_SYSTEM_LIBRARIES = (
    "`apt-get install libx11-6 libxrender1 libxfixes3 libxi6 libxkbcommon0 libsm6 libgl1` or "
    "`dnf install libX11 libXrender libXfixes libXi libxkbcommon libSM libglvnd-glx`"
)


def explain_import_failure(error: ImportError) -> UserError:
    if isinstance(error, ModuleNotFoundError):
        return UserError(
            f"rendering needs the {error.name} package, and Blender ships bpy for Python 3.13 "
            "only; install Earthshine under that version"
        )
    library = re.search(r"lib[\w+-]+\.so[.\d]*", str(error))
    if library:
        return UserError(f"Blender needs the system library {library[0]}; run {_SYSTEM_LIBRARIES}")
    return UserError(f"Blender does not load ({error}); reinstall the bpy package")


def check_blender() -> str:
    """Load bpy in a subprocess and return the name of Cycles' device, or raise `UserError`."""
    command = [sys.executable, "-P", "-m", "earthshine.blender_scenes.device_probe"]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=_PROBE_TIMEOUT_S)
    except subprocess.TimeoutExpired as error:
        raise UserError(
            f"Blender did not load and list its devices in {_PROBE_TIMEOUT_S} s; "
            "check the GPU driver, or reinstall the bpy package"
        ) from error
    if result.returncode:
        reason = (result.stderr.splitlines() or ["it crashed"])[-1]
        is_module_missing = reason.startswith("ModuleNotFoundError")
        raise explain_import_failure(
            ModuleNotFoundError(name="bpy") if is_module_missing else ImportError(reason)
        )
    return result.stdout.splitlines()[-1]
