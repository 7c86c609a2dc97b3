"""Training, validation and test frames: in the ratio 8:1:1, and stable as a dataset grows."""

from earthshine.dataset_tools.dataset import Dataset

SPLITS = ("train", "validation", "test")


def get_frame_split(dataset: Dataset, frame: int) -> str:
    """Return one of `SPLITS`. Scenes are sampled independently, so no shuffle is needed."""
    scene = frame // dataset.manifest.recipe.sequence.frames  # a sequence is never split
    return {4: "validation", 9: "test"}.get(scene % 10, "train")
