"""The material libraries of an OBJ file."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from earthshine.common import limits
from earthshine.geometry.array_ops import Array
from earthshine.targets.importers.model import ImportedModel
from earthshine.targets.importers.text import decode_text
from earthshine.targets.mesh import PartAppearance

_ALIAS = re.compile(r"earthshine_material_(\d+)")
_TEXTURE_OPTIONS = re.compile(r"(?:-(?:(?:imfchan|type) +\w+|\w+(?: +(?:on|off|[-+\d.e]+))+) +)*")


def split_statements(text: str) -> str:
    """Return OBJ or MTL text in which each statement is between `\\n`s, with no indent or tab."""
    text = f"\n{text}\n".replace("\\\n", " ").replace("\t", " ")
    return re.sub(r"\n +", "\n", text)


@dataclass
class _Material:
    statements: str
    directory: Path
    color: Array | None
    is_clamped: bool


class MaterialLibrary:
    """Merges the libraries into one for Blender, with aliases for names and resolved textures."""

    def __init__(self, model: ImportedModel) -> None:
        """Missing files and dependencies are recorded in `model`."""
        self._model, self._is_complete = model, True
        self._materials: dict[str, _Material] = {}
        self._indices: dict[str, int] = {}

    def read_files(self, directory: Path, argument: str) -> None:
        """Read what one `mtllib` statement names: several files, or one with spaces in its name."""
        is_one_file = self._model.find_file(directory, argument)
        for name in (
            [argument] if is_one_file else re.split(r"(?i)(?:(?<=\.mtl)|(?<=\")) +", argument)
        ):
            if path := self._model.find_file(directory, name):
                self._read_file(path)
            elif not name.startswith("#"):
                self._model.omissions.append(f"{name}, which is missing")
                self._is_complete = False

    def get_alias(self, name: str) -> str:
        return f"earthshine_material_{self._indices.setdefault(name, len(self._indices))}"

    def get_suffix(self, name: str | None) -> str | None:
        """Return what a material adds to a part's name: nothing, if it is the only one."""
        return name if len(self._materials) > 1 else None

    def restore_names(self, message: str) -> str:
        return _ALIAS.sub(lambda alias: list(self._indices)[int(alias[1])], message)

    def restore_material(
        self, alias: str | None, appearance: PartAppearance
    ) -> tuple[str | None, PartAppearance]:
        """Return the material's name, and `appearance` plus what Blender's importer drops."""
        name = self.restore_names(alias or "")
        material = self._materials.get(name)
        appearance = replace(
            appearance, color=material.color if material and not appearance.is_textured else None
        )
        if material and material.is_clamped and appearance.texture is not None:
            appearance = replace(appearance, texture_wrap=("clamp", "clamp"))
        return name if material else None, appearance

    def write(self, path: Path) -> None:
        """Write the materials that have an alias."""
        blocks = []
        for name in self._indices:
            if name in self._materials:
                statements = self._resolve_textures(self._materials[name])
                blocks.append(f"newmtl {self.get_alias(name)}{statements}\n")
            elif self._is_complete and name not in ("", "None", "(null)", "default"):
                self._model.omissions.append(f"the material {name}, which no library defines")
        path.write_text("".join(blocks), "utf-8")

    def _read_file(self, path: Path) -> None:
        text = split_statements(
            decode_text(limits.read_bytes_within_limit(limits.MAX_SETTINGS_BYTES, path))
        )
        for block in text.split("\nnewmtl ")[1:]:
            name = block.partition("\n")[0]
            diffuse = re.search(r"(?i)\nKd((?: +[-+\d.e]+){3}| +[\d.]+(?= *[\n#]))", f"{block}\n")
            color = (
                np.resize(np.array(diffuse[1].split(), float), 3).clip(0, 1) if diffuse else None
            )
            is_clamped = bool(re.search(r"(?i)\nmap_Kd .*-clamp +on", block))
            material = _Material(block.removeprefix(name), path.parent, color, is_clamped)
            self._materials.setdefault(name.strip(), material)

    def _resolve_textures(self, material: _Material) -> str:
        def resolve_texture(match: re.Match[str]) -> str:
            options, name = match[1], match[2].strip()
            if path := self._model.find_file(material.directory, name):
                return f"\nmap_Kd {options}{path.absolute()}"
            self._model.omissions.append(f"{name}, which is missing")
            return ""

        pattern = rf"(?i)\nmap_Kd +({_TEXTURE_OPTIONS.pattern})(.*)"
        return re.sub(pattern, resolve_texture, material.statements)
