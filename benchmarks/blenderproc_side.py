"""BlenderProc's side of `against_blenderproc.py`. It runs in an environment of its own.

python blenderproc_side.py JOB.json
"""

import json
import os
import sys
import tempfile
import types
from pathlib import Path
from unittest.mock import MagicMock

import bpy
import cv2
import numpy as np

sys.path.append(str(Path(__file__).parents[1]))  # both tools use Earthshine's shader
from earthshine.blender_scenes.materials import PartShader  # noqa: E402


def start_blenderproc(temporary_directory):
    """BlenderProc expects to download its own Blender and packages. Here it gets the bpy module."""
    os.environ["INSIDE_OF_THE_INTERNAL_BLENDER_PYTHON_ENVIRONMENT"] = "1"
    sys.path.append(next(path for path in sys.path if Path(path, "blenderproc").is_dir()))
    sys.modules["blenderproc.python.utility.SetupUtility"] = MagicMock()
    import blenderproc
    from blenderproc.python.utility import Initializer, Utility

    Utility.Utility.temp_dir = temporary_directory
    # The bpy module has no languages to choose from, so the initializer is told it has English.
    english = types.SimpleNamespace(view=types.SimpleNamespace(language="en_US"))
    context = _AttributeProxy(bpy.context, preferences=english)
    Initializer.bpy = _AttributeProxy(bpy, context=context)
    blenderproc.init()
    return blenderproc


class _AttributeProxy:
    """Forwards attribute reads to `wrapped`, except those in `overrides`."""

    def __init__(self, wrapped, **overrides):
        vars(self).update(overrides, wrapped=wrapped)

    def __getattr__(self, name):
        return getattr(self.wrapped, name)


def add_target(bproc, job):
    target_object = bproc.object.create_with_empty_mesh("target")
    arrays = np.load(job["mesh"])
    mesh = target_object.get_mesh()
    mesh.from_pydata(arrays["vertices"].tolist(), [], arrays["faces"].tolist())
    for values in job["materials"]:
        material = bproc.material.create("part")
        PartShader(material.blender_obj.node_tree).set_material(types.SimpleNamespace(**values))
        target_object.add_material(material)
    mesh.polygons.foreach_set("material_index", arrays["face_parts"].astype(np.int32))
    mesh.shade_smooth()
    mesh.set_sharp_from_angle(angle=np.radians(30))
    target_object.set_cp("category_id", 1)
    return target_object


def add_lights(bproc, job):
    sun = bproc.types.Light("SUN")
    sun.set_energy(np.pi)
    sun.blender_obj.data.angle = np.radians(job["sun"]["size_deg"])
    sun.set_rotation_mat(
        bproc.camera.rotation_from_forward_vec(-np.array(job["sun"]["toward_light"]))
    )
    bproc.world.set_world_background_hdr_img(job["sky"], rotation_euler=job["sky_euler"])


def render_frames(bproc, target_object, job, output_directory):
    """Render each pose and write its files. The world frame is the camera frame."""
    bproc.camera.set_intrinsics_from_K_matrix(job["K"], *job["size"])
    for frame, matrix in enumerate(map(np.array, job["poses"])):
        bproc.camera.add_camera_pose(np.diag([1.0, -1, -1, 1]), frame)
        target_object.set_location(matrix[:3, 3], frame)
        target_object.set_rotation_mat(matrix[:3, :3], frame)
    if job["bop"]:
        bproc.renderer.enable_depth_output(activate_antialiasing=False)
    data = bproc.renderer.render()
    if job["bop"]:  # its masks need bop_toolkit and OpenGL, so none are written
        bproc.writer.write_bop(
            str(output_directory),
            [target_object],
            data["depth"],
            data["colors"],
            calc_mask_info_coco=False,
        )
        return
    for name, pose, colors, mask in zip(
        job["names"], job["poses"], data["colors"], data["category_id_segmaps"], strict=True
    ):
        cv2.imwrite(f"{output_directory}/{name}.png", colors[..., ::-1])
        cv2.imwrite(f"{output_directory}/{name}.mask.png", np.uint8(255 * (mask > 0)))
        Path(output_directory, f"{name}.json").write_text(json.dumps({"K": job["K"], "pose": pose}))


def main(job_path):
    job = json.loads(job_path.read_text())
    with tempfile.TemporaryDirectory() as temporary_directory:
        bproc = start_blenderproc(temporary_directory)
        target_object = add_target(bproc, job)
        add_lights(bproc, job)
        bproc.renderer.set_max_amount_of_samples(job["samples"])
        # Its default has no glossy bounces, which would leave foil without the Earth's reflection.
        bproc.renderer.set_light_bounces(diffuse_bounces=2, glossy_bounces=2, max_bounces=2)
        bproc.renderer.set_output_format(view_transform="Standard")
        if job["converged"]:
            bproc.renderer.set_denoiser(None)
            bproc.renderer.set_noise_threshold(0)
            bpy.context.scene.cycles.filter_width = job["filter_px"]
        bproc.renderer.enable_segmentation_output(
            map_by="category_id", default_values={"category_id": 0}
        )
        render_frames(bproc, target_object, job, job_path.parent)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    os._exit(0)  # Blender can hang in its exit handlers
