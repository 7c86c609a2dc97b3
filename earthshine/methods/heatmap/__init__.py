"""Keypoint heatmaps in a crop, followed by PnP."""

from earthshine.methods.heatmap.settings import HeatmapSettings
from earthshine.methods.spec import LazyFunction, MethodSpec, Role

SPEC = MethodSpec(
    name="heatmap",
    role=Role.POSE,
    settings_type=HeatmapSettings,
    network_path=f"{__name__}.network:HeatmapNetwork",
    create_data_spec=LazyFunction(f"{__name__}.data:create_data_spec"),
    compute_validation_metrics=LazyFunction(
        "earthshine.methods.heatmap.metrics:compute_validation_metrics"
    ),
    solve=LazyFunction(f"{__name__}.postprocess:solve_regions"),
    refines_boxes=True,
)
