"""benchmarks/blenderproc_side.py imports the shader in Python 3.11, without our dependencies."""

import ast
import sys
from pathlib import Path

import pytest

import earthshine

ALLOWED_IMPORTS = {"bpy", "earthshine.blender_scenes.nodes"}


def iter_eager_imports(node):
    """Yield the modules that `node` imports, except in functions and under `TYPE_CHECKING`."""
    match node:
        case ast.Import(names=aliases):
            yield from (alias.name for alias in aliases)
        case ast.ImportFrom(module=module):
            yield module
        case ast.FunctionDef() | ast.If(test=ast.Name(id="TYPE_CHECKING")):
            return
    for child in ast.iter_child_nodes(node):
        yield from iter_eager_imports(child)


@pytest.mark.parametrize(
    "path",
    [
        "__init__.py",
        "blender_scenes/__init__.py",
        "blender_scenes/materials.py",
        "blender_scenes/nodes.py",
    ],
)
def test_shader_module_parses_as_python_3_11_and_imports_no_dependency(path):
    source = (Path(earthshine.__file__).parent / path).read_text(encoding="utf-8")
    imports = set(iter_eager_imports(ast.parse(source, feature_version=(3, 11))))
    third_party = {name for name in imports if name.split(".")[0] not in sys.stdlib_module_names}
    assert third_party <= ALLOWED_IMPORTS
