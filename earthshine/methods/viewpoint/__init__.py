"""Single-shot detection and viewpoint regression on a whole image."""

from earthshine.methods.spec import COARSE_POSE_PRIOR, LazyFunction, MethodSpec, Role
from earthshine.methods.viewpoint.settings import ViewpointSettings

SPEC = MethodSpec(
    name="viewpoint",
    role=Role.POSE,
    settings_type=ViewpointSettings,
    network_path=f"{__name__}.network:ViewpointNetwork",
    create_data_spec=LazyFunction(f"{__name__}.data:create_data_spec"),
    solve=LazyFunction(f"{__name__}.postprocess:solve_regions"),
    find=LazyFunction(f"{__name__}.postprocess:find_instances"),
    prior=COARSE_POSE_PRIOR,
)
