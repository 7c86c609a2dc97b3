"""The thresholds and retry limits of inference. A run stores them."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from earthshine.common.settings import Settings
from earthshine.targets.target import Fraction

TILES_PER_REQUEST = 16
"""The number of tiles that are resampled together. No method requests more crops at once."""

type _TileDivisions = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
type _RollCount = Annotated[int, Field(ge=1, le=TILES_PER_REQUEST)]


class InferenceSettings(Settings):
    """Field names are stored keys. `common/migrations.py` has the values of format 1."""

    pose_pass_budget: PositiveInt = 4
    """Pose-network passes for each requested instance. A pass is one set of crops of one region.

    Refining a pose counts as a pass too.
    """
    shared_pass_budget: NonNegativeInt = 2
    """Further passes for each image, which the searches for all of its targets share."""
    max_batch_size: Annotated[int, Field(ge=TILES_PER_REQUEST)] = 32
    """Crops in one forward call."""

    tile_divisions: Annotated[tuple[_TileDivisions, ...], Field(min_length=1)] = (
        (1,),
        (3,),
        (8,),
    )
    """For each tiling level, the lengths of the image's longer side, in tiles."""
    tile_overlap: Annotated[float, Field(ge=0, le=0.5)] = 0
    """The least overlap of tiles, in tile sides. They extend beyond the image by half of it."""
    extra_candidate_count: NonNegativeInt = 2
    """Candidates that are refined at each tiling level, beyond the requested instance count."""
    detection_roll_counts: Annotated[tuple[_RollCount, ...], Field(min_length=1)] = (2,)
    """For each detector pass that refines a candidate, the number of rolled crops."""
    min_candidate_score: Annotated[float, Field(gt=0, le=1)] = 0.02
    """A network's boxes with a lower score are discarded."""
    min_detection_score: Annotated[float, Field(gt=0, le=1)] = 0.1
    """Refined candidates with a lower score are discarded."""
    min_box_size_px: NonNegativeFloat = 8
    """A smaller detection is a star or a hot pixel, and would give no attitude anyway."""
    detection_nms_iou: Fraction = 0.5
    """Two of the tiled detector's boxes with a higher IoU are one instance."""
    confident_detection_score: Fraction = 1
    """Finer tiles are skipped once each requested instance has a detection with a higher score.

    By default only an accepted pose ends the search, since a look-alike may score highly too.
    """
    immediate_detection_score: Fraction = 0.5
    """A detection with a lower score gets a pose only after all tiles have been searched."""

    box_scales: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (1, 1.3, 0.8, 2)
    """Scales at which a keypoint method tries a box, which may hold only the target's lit part."""
    early_stop_confidence: Fraction = 0.9
    """No further box scale is tried after a pose that is accepted, or exceeds this confidence."""
    max_recrop_count: NonNegativeInt = 3
    """Re-cropping rounds around the latest pose, at each box scale."""
    recrop_roll_count: _RollCount = 2
    """Rolled crops in each re-cropping round."""
    pool_passes: bool = True
    """Whether PnP also uses the earlier passes whose crops frame the latest pose."""
    recrop_convergence_iou: Fraction = 0.9
    """Re-cropping stops when the boxes of two successive poses have a higher IoU."""
    min_solution_size_ratio: Fraction = 0.3
    """A PnP solution whose size relative to its box is lower is discarded.

    Keypoints that collapse to one position agree on a pose that is far too distant.
    """

    refine: bool = True
    """Whether to fit the mesh's edges to the image, after a method has given a full pose."""

    min_pose_size_ratio: Fraction = 2 / 3
    """A pose whose size relative to its detection is lower is flagged as `poor_fit`."""
    weak_detection_score: Fraction = 0.5
    """A detection with a lower score is a false positive, unless its pose supports it."""
    min_pose_confidence: Fraction = 0.1
    """The confidence with which a pose supports a weak detection."""
    min_presence_score: Fraction = 0.22
    """A flagged detection whose score times its pose's confidence is lower is a false positive.

    It applies to runs that are calibrated with refinement, unless the target's presence is given.
    """
    duplicate_iou: Fraction = 0.7
    """Two poses whose projected boxes have a higher IoU are one instance."""
