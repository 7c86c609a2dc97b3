"""The only imports of internal modules that `test_golden.py` needs. Update it when they move."""

import earthshine
from earthshine.dataset_tools.labels import build_label_rows, build_label_table
from earthshine.randomizers.frame_sampler import FrameSampler
from earthshine.randomizers.recipe import load_recipe


def sample_scene(recipe, overrides, target_names, seed, frame_index):
    """Return the label rows of one frame, sampled without Blender, and its unlabeled poses."""
    targets = [earthshine.load_target(name) for name in target_names]
    camera = earthshine.Camera(width=640, height=480, fx=800, fy=790, cx=320, cy=238)
    frame = FrameSampler(load_recipe(recipe, overrides), targets, camera, seed).sample(frame_index)
    rows = build_label_rows(frame, targets, [{}] * len(frame.instances))
    poses = [distractor.body_to_camera for distractor in frame.distractors]
    poses += [frame.surface.surface_to_camera] if frame.surface else []
    return build_label_table(rows).to_pylist(), [pose.matrix[:3].ravel().tolist() for pose in poses]
