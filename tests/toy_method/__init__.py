"""A minimal method: linear regression of the pose from the mean intensity of the whole image."""

from earthshine.data_pipeline.data_spec import DataSpec
from earthshine.methods.spec import MethodSpec, Role
from toy_method.postprocess import find_instances, solve_regions
from toy_method.settings import ToySettings

SPEC = MethodSpec(
    name="toy",
    role=Role.POSE,
    settings_type=ToySettings,
    network_path=f"{__name__}.network:ToyNetwork",
    create_data_spec=lambda settings: DataSpec(),
    solve=solve_regions,
    find=find_instances,
)
