"""Detection and tracking of a refuelling drogue by its dark port.

The stages are blob detection, a HOG and SVM classifier, a correlation filter and an ellipse fit.
Images in this package are grayscale, and sizes are in their pixels.
"""

from earthshine.methods.confidence_calibration import ConfidenceCalibration
from earthshine.methods.drogue.settings import DrogueSettings
from earthshine.methods.spec import LazyFunction, MethodSpec, Role

SPEC = MethodSpec(
    name="drogue",
    role=Role.POSE,
    settings_type=DrogueSettings,
    network_path=f"{__name__}.network:HogSvmClassifier",
    create_data_spec=LazyFunction(f"{__name__}.data:create_data_spec"),
    solve=LazyFunction(f"{__name__}.postprocess:solve_regions"),
    find=LazyFunction(f"{__name__}.postprocess:find_instances"),
    prior=ConfidenceCalibration(right_deg=180, threshold=0.5, covariance_scale=4),
    create_tracker=LazyFunction(f"{__name__}.tracker:DrogueTracker"),
)
