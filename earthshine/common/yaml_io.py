"""YAML and JSON parsers that run no code, lose no key, and have bounded memory."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from earthshine.common import limits
from earthshine.common.errors import wrap_parse_errors


class _Loader(yaml.CSafeLoader):
    """Reads OpenCV's matrices as mappings, and zero-padded integers as decimal."""

    def construct_matrix(self, node: yaml.MappingNode) -> Any:
        return self.construct_mapping(node, deep=True)

    def construct_integer(self, node: yaml.ScalarNode) -> int:
        """YAML 1.1 would read `0640` as the octal number 416."""
        is_decimal = re.fullmatch(r"[-+]?\d+", node.value)
        return int(node.value) if is_decimal else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:opencv-matrix", _Loader.construct_matrix)
_Loader.add_constructor("tag:yaml.org,2002:opencv-nd-matrix", _Loader.construct_matrix)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_integer)


@dataclass
class _YamlNodeState:
    anchor: str | None
    values_before: int
    is_mapping: bool
    children: int = 0
    depth: int = 1
    keys: set[str] = field(default_factory=set)


def read_mapping(path: Path, expected: str) -> dict[str, Any]:
    with wrap_parse_errors(path, expected):
        documents = read_documents(path)
        if len(documents) > 1:
            raise ValueError(f"it holds {len(documents)} YAML documents, separated by ---")
        if not documents or not isinstance(documents[0], dict):
            raise ValueError("it holds no keys")
        return documents[0]


def read_documents(path: Path) -> list[Any]:
    """Return the non-empty documents of a YAML file."""
    text = limits.read_bytes_within_limit(limits.MAX_SETTINGS_BYTES, path).decode("utf-8-sig")
    text = text.replace("%YAML:", "#")  # OpenCV's first line is not valid YAML
    _check_structure(text, path)
    return [document for document in yaml.load_all(text, _Loader) if document is not None]


def parse_json(content: bytes) -> Any:
    """Return what `json.loads` does, but raise `ValueError` if an object repeats a key."""
    return json.loads(content, object_pairs_hook=build_unique_mapping)


def build_unique_mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return `dict(pairs)`, or raise `ValueError` if a key is repeated."""
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        ((key, count),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key '{key}' occurs {count} times")
    return mapping


def parse_yaml(text: str, source: object, as_text: bool = False) -> Any:
    """With `as_text=True`, every value stays a string."""
    _check_structure(text, source)
    return yaml.load(text, yaml.CBaseLoader if as_text else _Loader)


def _check_structure(text: str, source: object) -> None:
    """Check nesting, size and duplicate keys from parser events, before constructing objects.

    An alias counts as all the values that it refers to.
    """
    parents = [_YamlNodeState(None, 0, False)]
    anchors: dict[str | None, tuple[int, int]] = {}
    value_count = 0
    for event in yaml.parse(text, _Loader):
        depth = 0
        if isinstance(event, yaml.NodeEvent):
            _add_child(parents[-1], event)
            value_count += 1
        if isinstance(event, yaml.CollectionStartEvent):
            # An alias inside its own anchor would nest infinitely.
            anchors[event.anchor] = 0, limits.MAX_NESTING_DEPTH
            is_mapping = isinstance(event, yaml.MappingStartEvent)
            parents.append(_YamlNodeState(event.anchor, value_count, is_mapping))
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = parents.pop()
            _, depth = anchors[closed.anchor] = value_count - closed.values_before, closed.depth
        elif isinstance(event, yaml.AliasEvent):
            size, depth = anchors.get(event.anchor, (0, 0))
            value_count += size
        parents[-1].depth = max(parents[-1].depth, 1 + depth)
        levels = len(parents) - 1 + depth
        limits.require_within_limit(
            limits.MAX_NESTING_DEPTH, levels, "levels of nesting", source, "flatten it"
        )
        limits.require_within_limit(
            limits.MAX_YAML_VALUES, value_count, "values", source, "check its aliases"
        )


def _add_child(parent: _YamlNodeState, event: Any) -> None:
    """PyYAML would silently keep only the last of two equal keys."""
    if parent.is_mapping and parent.children % 2 == 0 and isinstance(event, yaml.ScalarEvent):
        if event.value in parent.keys:
            line = event.start_mark.line + 1  # type: ignore[union-attr]
            raise ValueError(f"line {line} has the key '{event.value}' a second time")
        parent.keys.add(event.value)
    parent.children += 1
