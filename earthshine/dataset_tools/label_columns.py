"""The types and sources of label columns. Their names are stored, and never follow a renaming."""

from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa

_FLOAT, _INTEGER, _TEXT = pa.float64(), pa.int64(), pa.string()
_VECTOR = pa.list_(_FLOAT)
_FLOAT_PER_PART = pa.list_(pa.float32())


class Column(NamedTuple):
    attribute: str
    """The attribute of the scene's dataclass that holds the column's value."""
    arrow_type: pa.DataType


Columns = Mapping[str, Column]

FRAME_COLUMNS: Columns = {
    "sequence": Column("sequence", _INTEGER),
    "time": Column("time", _FLOAT),
    "seed": Column("seed", _INTEGER),
    "look_seed": Column("look_seed", _INTEGER),
}
SUN_COLUMNS: Columns = {
    "sun.toward_light": Column("toward_light", _VECTOR),
    "sun.size_deg": Column("size_deg", _FLOAT),
}
SECOND_LIGHT_COLUMNS: Columns = {
    "second_light.toward_light": Column("toward_light", _VECTOR),
    "second_light.size_deg": Column("size_deg", _FLOAT),
}
ENVIRONMENT_COLUMNS: Columns = {
    "environment.kind": Column("kind", _TEXT),
    "environment.seed": Column("seed", _INTEGER),
    "environment.to_camera": Column("to_camera", _VECTOR),
    "environment.altitude_km": Column("altitude_km", _FLOAT),
    "environment.sun_zenith_deg": Column("sun_zenith_deg", _FLOAT),
    "environment.cloud_cover": Column("cloud_cover", _FLOAT),
    "environment.blotch_scale": Column("blotch_scale", _FLOAT),
    "environment.contrast": Column("contrast", _FLOAT),
    "environment.clutter": Column("clutter", _FLOAT),
    "environment.voronoi": Column("voronoi", _FLOAT),
    "environment.magic": Column("magic", _FLOAT),
    "environment.panorama": Column("panorama", _TEXT),
    "environment.photograph": Column("photograph", _TEXT),
}
SURFACE_COLUMNS: Columns = {
    "surface.tile_size": Column("tile_size", _FLOAT),
    "surface.photograph": Column("photograph", _TEXT),
    "surface.seed": Column("seed", _INTEGER),
    "surface.roughness": Column("roughness", _FLOAT),
}
MATERIAL_COLUMNS: Columns = {
    "material.color": Column("color", pa.list_(_FLOAT_PER_PART)),
    "material.textured": Column("textured", pa.list_(pa.bool_())),
    "material.metallic": Column("metallic", _FLOAT_PER_PART),
    "material.roughness": Column("roughness", _FLOAT_PER_PART),
    "material.specular": Column("specular", _FLOAT_PER_PART),
    "material.crinkle": Column("crinkle", _FLOAT_PER_PART),
    "material.folds": Column("folds", _FLOAT_PER_PART),
    "material.voronoi": Column("voronoi", _FLOAT_PER_PART),
    "material.magic": Column("magic", _FLOAT_PER_PART),
    "material.grid_width": Column("grid_width", _FLOAT_PER_PART),
    "material.grid_albedo": Column("grid_albedo", _FLOAT_PER_PART),
    "material.pattern_size": Column("pattern_size", pa.list_(_FLOAT_PER_PART)),
}

_ARROW_TYPES = {
    "frame": _INTEGER,
    "instance": _INTEGER,
    "target": _INTEGER,
    "distortion": _VECTOR,
    "keypoints_occluded": pa.list_(pa.bool_()),
    "distractors": pa.list_(_TEXT),
} | {
    name: column.arrow_type
    for columns in (
        FRAME_COLUMNS,
        SUN_COLUMNS,
        SECOND_LIGHT_COLUMNS,
        ENVIRONMENT_COLUMNS,
        SURFACE_COLUMNS,
        MATERIAL_COLUMNS,
    )
    for name, column in columns.items()
}


def get_arrow_type(column_name: str) -> pa.DataType:
    """Types are stated, so that shards agree even where one has only nulls. The rest are floats."""
    return _ARROW_TYPES.get(column_name, _FLOAT)
