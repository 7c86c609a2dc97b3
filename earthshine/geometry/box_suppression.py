"""Greedy non-maximum suppression (NMS) of boxes (2, 2): [[left, top], [right, bottom]]."""

from collections.abc import Iterable, Iterator

from earthshine.geometry.array_ops import Array, compute_box_iou


def suppress_non_maxima(boxes: Iterable[Array], max_iou: float) -> Iterator[int]:
    """Yield the index of each box whose IoU with every earlier kept box is at most `max_iou`.

    `boxes` must be sorted by descending priority.
    """
    kept_boxes: list[Array] = []
    for index, box in enumerate(boxes):
        if not has_overlap(box, kept_boxes, max_iou):
            kept_boxes.append(box)
            yield index


def has_overlap(box: Array, other_boxes: Iterable[Array], max_iou: float) -> bool:
    """Return whether the IoU of `box` with any of `other_boxes` exceeds `max_iou`."""
    return any(compute_box_iou(box, other_box) > max_iou for other_box in other_boxes)
