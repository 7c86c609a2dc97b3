"""A small one-stage, anchor-free detector."""

from earthshine.methods.detector.settings import DetectorSettings
from earthshine.methods.spec import LazyFunction, MethodSpec, Role

SPEC = MethodSpec(
    name="detector",
    role=Role.DETECTOR,
    settings_type=DetectorSettings,
    network_path=f"{__name__}.network:Detector",
    create_data_spec=LazyFunction(f"{__name__}.data:create_data_spec"),
    compute_validation_metrics=LazyFunction(
        "earthshine.methods.validation_metrics:compute_box_metrics"
    ),
    find=LazyFunction("earthshine.methods.tiled_detection:find_instances"),
)
