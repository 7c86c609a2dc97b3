"""Small BOP datasets and submissions, written from the format's specification. Lengths are mm."""

import json

import numpy as np
import trimesh
from PIL import Image

from earthshine.evaluation.ground_truth import load_ground_truths
from earthshine.evaluation.prediction_readers import read_predictions
from earthshine.evaluation.result import score_predictions

EXTENTS = {1: (100, 60, 40), 5: (50, 50, 120)}
FOCAL_PX, WIDTH, HEIGHT = 400, 320, 240
HALF_TURN = np.diag([-1.0, -1, 1])


def make_label(x=0, z=1000, object_id=1, visible_fraction=1.0, rotation=None):
    rotation = np.eye(3) if rotation is None else rotation
    label = {"obj_id": object_id, "cam_R_m2c": rotation.ravel().tolist(), "cam_t_m2c": [x, 0, z]}
    return label | {"visib_fract": visible_fraction}


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def write_models(directory, is_symmetric=False, scale=1):
    infos = {
        object_id: {"diameter": scale * np.linalg.norm(extents)}
        for object_id, extents in EXTENTS.items()
    }
    if is_symmetric:
        infos[1]["symmetries_discrete"] = [np.diag([-1, -1, 1, 1]).ravel().tolist()]
    write_json(directory / "models_info.json", infos)
    for object_id, extents in EXTENTS.items():
        box = trimesh.creation.box(scale * np.array(extents))
        box.export(directory / f"obj_{object_id:06d}.ply")


def write_scene(directory, labels, suffix=""):
    """`labels` has a list of `make_label` for each image id."""
    matrix = [FOCAL_PX, 0, WIDTH / 2, 0, FOCAL_PX, HEIGHT / 2, 0, 0, 1]
    infos = {
        image_id: [{"visib_fract": label["visib_fract"]} for label in image_labels]
        for image_id, image_labels in labels.items()
    }
    write_json(directory / f"scene_camera{suffix}.json", dict.fromkeys(labels, {"cam_K": matrix}))
    write_json(directory / f"scene_gt{suffix}.json", labels)
    write_json(directory / f"scene_gt_info{suffix}.json", infos)
    (directory / f"rgb{suffix}").mkdir(exist_ok=True)
    for image_id in labels:
        Image.new("L", (WIDTH, HEIGHT)).save(directory / f"rgb{suffix}/{image_id:06d}.png")


def write_submission(path, labels, scene_id=1):
    """Write `labels` as estimates. Within an image, the first has the highest score."""
    lines = ["scene_id,im_id,obj_id,score,R,t,time"]
    for image_id, image_labels in labels.items():
        for rank, label in enumerate(image_labels):
            pose = (" ".join(map(str, label[key])) for key in ("cam_R_m2c", "cam_t_m2c"))
            row = [
                scene_id,
                image_id,
                label["obj_id"],
                label.get("score", 1 / (rank + 2)),
                *pose,
                1,
            ]
            lines.append(",".join(map(str, row)))
    path.write_text("\n".join(lines))
    return path


def score_submission(testset, path, targets=()):
    """Return the summary that `evaluate` gives, without the time that its report takes."""
    ground_truths = load_ground_truths(testset, targets, None)
    return score_predictions(
        "", ground_truths, read_predictions(path, testset, ground_truths), "unknown"
    ).summary
