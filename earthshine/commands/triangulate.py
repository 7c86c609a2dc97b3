"""The `triangulate` command: keypoints for a target that has labeled images but no mesh."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import trimesh

from earthshine.common.errors import UserError, wrap_parse_errors
from earthshine.common.file_io import write_text
from earthshine.common.outputs import claim_files
from earthshine.common.table_io import (
    NAME_COLUMNS,
    TRIANGULATION_COLUMNS,
    escape_csv_formula,
    read_columns,
)
from earthshine.dataset_tools.formats.pose_csv import read_named_poses
from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.geometry.camera_io import load_camera
from earthshine.geometry.pose import Pose
from earthshine.geometry.symmetry import Symmetry
from earthshine.geometry.triangulation import triangulate_point
from earthshine.targets.keypoint_selection import check_keypoints
from earthshine.targets.mesh_io import assemble_mesh
from earthshine.targets.target import Part, Target
from earthshine.targets.target_io import save_target_with_mesh

_ANNOTATION_COLUMNS = ["keypoint", "u", "v"]
_RESIDUAL_COLUMNS = ["image", *_ANNOTATION_COLUMNS, "du_px", "dv_px", "residual_px"]


@dataclass(frozen=True)
class Triangulation:
    keypoints: pd.DataFrame
    """`TRIANGULATION_COLUMNS` for each keypoint. Positions are in the body frame, in metres."""
    marks: pd.DataFrame
    """The 2D annotations (image, keypoint, u, v) and their reprojection errors (du_px, dv_px,
    residual_px)."""

    def describe(self) -> str:
        worst = self.marks.loc[self.marks["residual_px"].idxmax()].to_dict()
        return (
            f"{self.keypoints.round(4).to_string(index=False)}\n"
            f"Largest reprojection error: {worst['residual_px']:.1f} px, "
            f"for keypoint {worst['keypoint']} in {worst['image']}"
        )


def triangulate(
    marks: str | Path,
    *,
    poses: str | Path,
    camera: str | Path | Camera,
    out: str | Path,
    target: str | Path | None = None,
) -> Triangulation:
    """Triangulate the 2D keypoint annotations `marks`, and write the keypoints to `out`.

    The reprojection errors go to a second CSV file, and a target file to `target` if given.
    """
    keypoint_path = Path(out)
    target_path = Path(target) if target else None
    if keypoint_path.suffix.lower() != ".csv":
        raise UserError(f"{out}: name a file that ends in .csv")
    if target_path and target_path.suffix.lower() not in (".yaml", ".yml"):
        raise UserError(f"--target {target}: name a file that ends in .yaml")
    residual_path = keypoint_path.with_suffix(".residuals.csv")
    outputs = [keypoint_path, residual_path]
    outputs += [target_path, target_path.with_suffix(".npz")] if target_path else []
    with claim_files(
        "triangulate",
        outputs,
        inputs=[marks, poses, camera],
        is_unrecorded_output=_has_output_header,
    ) as claim:
        result = _triangulate_annotations(Path(marks), Path(poses), load_camera(camera))
        if target_path:
            points = result.keypoints[["x", "y", "z"]].to_numpy()
            _save_target(points, claim.get_staging_path(target_path), marks)
        residuals = result.marks.assign(image=result.marks["image"].map(escape_csv_formula))
        write_text(claim.get_staging_path(keypoint_path), result.keypoints.to_csv(index=False))
        write_text(claim.get_staging_path(residual_path), residuals.to_csv(index=False))
    return result


def _has_output_header(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.readline().strip().split(",") in (
            list(TRIANGULATION_COLUMNS),
            _RESIDUAL_COLUMNS,
        )


def _triangulate_annotations(marks_path: Path, poses_path: Path, camera: Camera) -> Triangulation:
    marks, poses = _read_annotations(marks_path, poses_path)
    rows = []
    for keypoint, views in marks.groupby("keypoint"):
        view_poses = [poses[name] for name in views["image"]]
        try:
            point, residuals = triangulate_point(views[["u", "v"]].to_numpy(), view_poses, camera)
        except ValueError as error:
            raise UserError(f"{marks_path}: keypoint {keypoint} {error}") from error
        marks.loc[views.index, ["du_px", "dv_px"]] = residuals
        rows.append((keypoint, *point, len(views), np.linalg.norm(residuals) / len(views) ** 0.5))
    marks["residual_px"] = np.hypot(marks["du_px"], marks["dv_px"])
    return Triangulation(pd.DataFrame(rows, columns=TRIANGULATION_COLUMNS), marks)


def _read_annotations(path: Path, poses_path: Path) -> tuple[pd.DataFrame, dict[str, Pose]]:
    """Return the 2D annotations, and the poses by image name."""
    labels = read_named_poses(poses_path)
    poses = dict(labels)
    marks = {}
    pose_counts = Counter(name for name, _ in labels)
    with wrap_parse_errors(
        path, f"CSV with the columns {NAME_COLUMNS[0]}, {', '.join(_ANNOTATION_COLUMNS)}"
    ):
        table = read_columns(path, _ANNOTATION_COLUMNS, has_names=True)
        name_column = table.find_column(NAME_COLUMNS)
        names = table.get_cells(name_column)
        for line, (keypoint, *pixel) in table.parse_numbers(_ANNOTATION_COLUMNS).items():
            # The labels may omit the extension.
            name = names[line] if names[line] in poses else names[line].rpartition(".")[0]
            if pose_counts[name] != 1:
                problem = "several poses" if name in poses else "no pose"
                raise UserError(
                    f"{path}: line {line} names {names[line]}, which has {problem} in {poses_path}"
                )
            if not (np.isfinite(pixel).all() and keypoint.is_integer()):
                raise ValueError(
                    f"line {line} needs an integer keypoint and finite u and v, "
                    f"not {keypoint:g}, {pixel[0]:g} and {pixel[1]:g}"
                )
            if (name, int(keypoint)) in marks:
                raise ValueError(
                    f"line {line} annotates keypoint {keypoint:g} a second time in {name}"
                )
            marks[name, int(keypoint)] = pixel
    table.warn_unused_columns([name_column, *_RESIDUAL_COLUMNS[1:]])
    rows = [(*key, *pixel) for key, pixel in marks.items()]
    return pd.DataFrame(rows, columns=["image", *_ANNOTATION_COLUMNS]), poses


def _save_target(points: Array, path: Path, source: object) -> None:
    """Save a target whose mesh is the convex hull of `points`, for training on labeled images."""
    # A small octahedron around each point gives coplanar points a hull too.
    offsets = 1e-3 * np.ptp(points, axis=0).max() * np.vstack([np.eye(3), -np.eye(3)])
    if not offsets.any():
        raise UserError(f"{source}: a target needs several distinct keypoints; annotate more")
    hull = trimesh.convex.convex_hull((points[:, None] + offsets).reshape(-1, 3))
    mesh = assemble_mesh({"hull": [hull]})
    check_keypoints(points, mesh, source)
    save_target_with_mesh(Target(path.stem, mesh, (Part(),), points, Symmetry()), path)
