"""Nearest-neighbor template matching with a learned embedding, after Wohlhart and Lepetit."""

from earthshine.methods.descriptor.settings import DescriptorSettings
from earthshine.methods.spec import COARSE_POSE_PRIOR, LazyFunction, MethodSpec, Role

SPEC = MethodSpec(
    name="descriptor",
    role=Role.POSE,
    settings_type=DescriptorSettings,
    network_path=f"{__name__}.network:DescriptorNetwork",
    create_data_spec=LazyFunction(f"{__name__}.data:create_data_spec"),
    solve=LazyFunction(f"{__name__}.postprocess:solve_regions"),
    prior=COARSE_POSE_PRIOR,
    enrol_targets=LazyFunction(f"{__name__}.enrolment:enrol_targets"),
    match_templates=LazyFunction(f"{__name__}.postprocess:find_nearest_templates"),
)
