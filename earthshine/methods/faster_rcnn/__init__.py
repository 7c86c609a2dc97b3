"""torchvision's Faster R-CNN on a timm backbone."""

from earthshine.methods.faster_rcnn.settings import FasterRcnnSettings
from earthshine.methods.spec import LazyFunction, MethodSpec, Role

SPEC = MethodSpec(
    name="faster_rcnn",
    role=Role.DETECTOR,
    settings_type=FasterRcnnSettings,
    network_path=f"{__name__}.network:FasterRcnn",
    create_data_spec=LazyFunction(f"{__name__}.data:create_data_spec"),
    compute_validation_metrics=LazyFunction(
        "earthshine.methods.validation_metrics:compute_box_metrics"
    ),
    find=LazyFunction("earthshine.methods.tiled_detection:find_instances"),
)
