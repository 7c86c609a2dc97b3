"""Segmentation-driven keypoint voting, followed by PnP, after Hu et al. and Kajak et al."""

from earthshine.methods.segmentation.settings import SegmentationSettings
from earthshine.methods.spec import LazyFunction, MethodSpec, Role

SPEC = MethodSpec(
    name="segmentation",
    role=Role.POSE,
    settings_type=SegmentationSettings,
    network_path=f"{__name__}.network:SegmentationNetwork",
    create_data_spec=LazyFunction(f"{__name__}.data:create_data_spec"),
    compute_validation_metrics=LazyFunction(
        "earthshine.methods.segmentation.metrics:compute_validation_metrics"
    ),
    solve=LazyFunction(f"{__name__}.postprocess:solve_regions"),
    find=LazyFunction(f"{__name__}.postprocess:find_instances"),
    is_find_enabled=lambda settings: settings.get("whole_images", True),
    refines_boxes=True,
)
