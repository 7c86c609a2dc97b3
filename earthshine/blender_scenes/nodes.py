"""A concise builder for shader node trees."""

from typing import Any

import bpy


class NodeTree:
    def __init__(self, tree: Any) -> None:
        tree.nodes.clear()
        self._tree = tree

    def add(self, node_type: str, inputs: dict[Any, Any] | None = None, **properties: Any) -> Any:
        """Add a `ShaderNode<node_type>`. Each input is a constant or another node's output."""
        node = self._tree.nodes.new(f"ShaderNode{node_type}")
        for name, value in properties.items():
            setattr(node, name, value)
        for socket, value in (inputs or {}).items():
            if isinstance(value, bpy.types.NodeSocket):
                self._tree.links.new(value, node.inputs[socket])
            else:
                node.inputs[socket].default_value = value
        return node

    def add_math(self, operation: str, *operands: Any) -> Any:
        return self.add("Math", dict(enumerate(operands)), operation=operation).outputs[0]

    def add_vector_math(self, operation: str, *operands: Any) -> Any:
        node = self.add("VectorMath", dict(enumerate(operands)), operation=operation)
        return node.outputs["Value" if operation == "DOT_PRODUCT" else "Vector"]

    def add_mix(self, blend_type: str, factor: Any, first: Any, second: Any) -> Any:
        return self.add("MixRGB", {0: factor, 1: first, 2: second}, blend_type=blend_type).outputs[
            0
        ]

    def add_value(self) -> Any:
        """Return a scalar socket, to be set through its `default_value`."""
        return self.add("Value").outputs[0]
