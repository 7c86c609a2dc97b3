"""One shader for any `Material`, so that frames change socket values and never nodes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from earthshine.blender_scenes.nodes import NodeTree

if TYPE_CHECKING:  # the BlenderProc benchmark loads this file in an older Python
    from earthshine.randomizers.frame import Material

CORNER_COLORS = "corner colors"
WRAP_EXTENSIONS = {"repeat": "REPEAT", "clamp": "EXTEND", "mirror": "MIRROR"}
_WRAP_OPERATIONS = {"repeat": "FLOORED_MODULO", "clamp": "MINIMUM", "mirror": "PINGPONG"}
_SCALAR_INPUT_NAMES = ("textured", "crinkle", "folds", "voronoi", "magic", "grid_width")


class PartShader:
    """Cycles prunes the nodes behind a weight of 0, so unused features cost nothing."""

    def __init__(
        self,
        tree: Any,
        texture: Any = None,
        corner_colors: bool = False,
        texture_wrap: tuple[str, str] = ("repeat", "repeat"),
    ) -> None:
        self._texture_wrap = texture_wrap
        self._nodes = nodes = NodeTree(tree)
        self._weights = {name: nodes.add_value() for name in _SCALAR_INPUT_NAMES}
        self._color = nodes.add("RGB").outputs[0]
        self._coordinates = nodes.add("TexCoord").outputs
        # Adding zero makes a vector that is set once and feeds the grid and both textures.
        self._pattern_size = nodes.add("VectorMath", {1: (0, 0, 0)}, operation="ADD")
        cells = self._to_cell_coordinates(self._coordinates["Object"])
        voronoi = nodes.add("TexVoronoi", {"Vector": cells, "Scale": 1.0}).outputs["Color"]
        magic_inputs = {"Vector": cells, "Scale": 0.25, "Distortion": 2.5}
        magic = nodes.add("TexMagic", magic_inputs).outputs[0]
        color = self._apply_mesh_textures(self._color, texture, corner_colors)
        color = nodes.add_mix("MULTIPLY", self._weights["voronoi"], color, voronoi)
        color = nodes.add_mix("MULTIPLY", self._weights["magic"], color, magic)
        self._grid = nodes.add("MixRGB", {0: self._build_grid_mask(), 1: color})
        normal = self._perturb_normal({"crinkle": voronoi, "folds": magic})
        bsdf_inputs = {"Base Color": self._grid.outputs[0], "Normal": normal}
        self._bsdf = nodes.add("BsdfPrincipled", bsdf_inputs, distribution="GGX")
        nodes.add("OutputMaterial", {"Surface": self._bsdf.outputs[0]})
        self._current_values: dict[int, Any] = {}

    def set_material(self, material: Material) -> None:
        values: list[tuple[Any, Any]] = [
            (socket, float(getattr(material, name))) for name, socket in self._weights.items()
        ]
        values += [
            (self._color, (*material.color, 1)),
            (self._grid.inputs[2], (*[material.grid_albedo * bool(material.grid_width)] * 3, 1)),
            (self._pattern_size.inputs[0], material.pattern_size),
            (self._bsdf.inputs["Metallic"], material.metallic),
            (self._bsdf.inputs["Roughness"], material.roughness),
            (self._bsdf.inputs["Specular IOR Level"], material.specular),
        ]
        for index, (socket, value) in enumerate(values):
            if self._current_values.get(index) != value:  # every assignment updates the whole tree
                socket.default_value = self._current_values[index] = value

    def _apply_mesh_textures(self, color: Any, texture: Any, corner_colors: bool) -> Any:
        nodes, textured = self._nodes, self._weights["textured"]
        if texture:
            texture_color = self._add_texture_node(texture).outputs["Color"]
            color = nodes.add_mix("MULTIPLY", textured, color, texture_color)
        if corner_colors:
            vertex_color = nodes.add("Attribute", attribute_name=CORNER_COLORS).outputs["Color"]
            color = nodes.add_mix("MULTIPLY", textured, color, vertex_color)
        return color

    def _add_texture_node(self, image: Any) -> Any:
        nodes, (u_mode, v_mode) = self._nodes, self._texture_wrap
        if u_mode == v_mode:
            return nodes.add("TexImage", image=image, extension=WRAP_EXTENSIONS[u_mode])
        # The node has one mode for both axes, so each coordinate is wrapped ahead of it.
        uv = nodes.add("SeparateXYZ", {0: self._coordinates["UV"]}).outputs
        wrapped = {
            axis: nodes.add_math(_WRAP_OPERATIONS[mode], uv[axis], 1.0)
            for axis, mode in enumerate(self._texture_wrap)
        }
        vector = nodes.add("CombineXYZ", wrapped).outputs[0]
        return nodes.add("TexImage", {"Vector": vector}, image=image, extension="EXTEND")

    def _build_grid_mask(self) -> Any:
        """Return a socket that is 1 on cell borders. Rows are parallel to the body's x-y plane."""
        nodes, width = self._nodes, self._weights["grid_width"]
        point, normal = self._coordinates["Object"], self._coordinates["Normal"]
        horizontal = nodes.add_vector_math("CROSS_PRODUCT", (0, 0, 1), normal)
        tangent = nodes.add_vector_math(
            "NORMALIZE", nodes.add_vector_math("ADD", horizontal, (1e-3, 0, 0))
        )
        bitangent = nodes.add_vector_math("CROSS_PRODUCT", normal, tangent)
        u, v = (nodes.add_vector_math("DOT_PRODUCT", point, axis) for axis in (tangent, bitangent))
        cells = self._to_cell_coordinates(nodes.add("CombineXYZ", {0: u, 1: v}).outputs[0])
        cell_position = nodes.add(
            "SeparateXYZ", {0: nodes.add_vector_math("FRACTION", cells)}
        ).outputs
        is_line = nodes.add_math("LESS_THAN", nodes.add_math("MINIMUM", *cell_position[:2]), width)
        return nodes.add_math("MULTIPLY", is_line, nodes.add_math("GREATER_THAN", width, 0))

    def _to_cell_coordinates(self, point: Any) -> Any:
        return self._nodes.add_vector_math("DIVIDE", point, self._pattern_size.outputs[0])

    def _perturb_normal(self, textures: dict[str, Any]) -> Any:
        """Return the normal offset by each texture's colour: one lookup, where bump needs three."""
        nodes = self._nodes
        normal = nodes.add("NewGeometry").outputs["Normal"]
        for weight_name, color in textures.items():
            tilt = nodes.add_vector_math("SUBTRACT", color, (0.5, 0.5, 0.5))
            scaled = nodes.add_vector_math("MULTIPLY", tilt, self._weights[weight_name])
            normal = nodes.add_vector_math("ADD", normal, scaled)
        return nodes.add_vector_math("NORMALIZE", normal)
