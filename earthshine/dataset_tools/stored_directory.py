"""What datasets and runs share: a record of the job, copies of its targets, and checksums."""

import json
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from earthshine.common.checksums import Checksums, compute_checksum, verify_zip_members
from earthshine.common.errors import UserError, wrap_parse_errors
from earthshine.common.file_io import check_output_directory, write_atomically
from earthshine.common.migrations import Document, DocumentKind, NewerFormatError, upgrade_document
from earthshine.common.settings import Settings, validate_settings
from earthshine.targets.target import Target
from earthshine.targets.target_io import list_target_paths, load_target, save_target_with_mesh


def parse_document[S: Settings](schema: type[S], document: Any) -> S:
    """Return the validated `document`. Raises `ValueError`, for the caller to name the file."""
    try:
        return validate_settings(schema, document, "")
    except UserError as error:
        raise ValueError(str(error)) from error


class StoredDirectory[S: Settings]:
    """A directory that one command writes, and repairs when it is repeated.

    Its record is the JSON file that names the job. `schema` lists the record's keys, which include
    `format`, and `targets` for the targets' fingerprints.
    """

    def __init__(self, record_path: Path, kind: DocumentKind, schema: type[S], remedy: str) -> None:
        self.record_path, self.directory = record_path, record_path.parent
        self.checksums = Checksums(self.directory, remedy)
        self._kind: DocumentKind = kind
        self._schema = schema

    @cached_property
    def stored_record(self) -> Document:
        """The verified record as it is on disk, in the format in which it was written."""
        return self._read_record()[0]

    def load_record(self) -> S:
        """Return the verified record in the current format."""
        self.stored_record, record = self._read_record()
        if self.stored_record["format"] > 1:
            self.checksums.verify_file(self.checksums.path)  # which must exist
        return record

    def load_targets(self, fingerprints: Sequence[str]) -> list[Target]:
        paths = list_target_paths(self.directory, len(fingerprints))
        return list(map(self._load_target, paths, fingerprints))

    def list_target_files(self, target_count: int) -> list[Path]:
        paths = list_target_paths(self.directory, target_count)
        return [path.with_suffix(suffix) for path in paths for suffix in (".yaml", ".npz")]

    def check_job(
        self, requested: Any, fingerprints: Sequence[str], ignored_keys: Collection[str] = ()
    ) -> None:
        """Raise `UserError` unless the directory is empty, or holds this job with intact targets.

        Args:
            requested: The job's record. Where it has `Settings` objects, a key that the stored
                record predates counts as having its default.
            fingerprints: Those of the job's targets.
            ignored_keys: Keys of the record that the caller compares itself.
        """
        content = to_jsonable_python(requested)

        def read_comparable_record() -> Document:
            _, record = self._read_record(may_be_restorable=False)
            stored = to_jsonable_python(_fill_defaults(record, requested))
            return {**stored, **{key: content[key] for key in ignored_keys}}

        if not self._can_restore_record(requested):
            check_output_directory(self.record_path, content, read_comparable_record)
        for index, path in enumerate(list_target_paths(self.directory, len(fingerprints))):
            files = [path, path.with_suffix(".npz")]
            if all(map(Path.exists, files)) and not all(map(self.checksums.is_intact, files)):
                self._load_target(path, fingerprints[index])

    def write_job(self, requested: Any, targets: Sequence[Target]) -> None:
        """Write what is missing of the record, the targets and their checksums.

        Call `check_job` first.
        """
        if not self.record_path.exists() or self._can_restore_record(requested):
            with write_atomically(self.record_path) as temporary_path:
                temporary_path.write_bytes(_serialize_record(requested))
        written = []
        for path, target in zip(
            list_target_paths(self.directory, len(targets)), targets, strict=True
        ):
            files = [path, path.with_suffix(".npz")]
            if not all(map(Path.exists, files)):
                save_target_with_mesh(target, path)
                written += files
        entries = self.checksums.read_entries()
        expected = [self.record_path, *self.list_target_files(len(targets))]
        self.checksums.record_files(
            path for path in expected if path in written or path not in entries
        )

    def _read_record(self, may_be_restorable: bool = True) -> tuple[Document, S]:
        """Return the record as it is stored, and in the current format."""
        path, checksum = self.record_path, self.checksums.read_entries().get(self.record_path)
        remedy = f"{self.checksums.remedy} with the original options"
        remedy += "" if checksum and may_be_restorable else " and a new output directory"
        with wrap_parse_errors(path, f"an undamaged file; restore it from a copy, or {remedy}"):
            content = path.read_bytes()
            stored = json.loads(content)
            upgraded = upgrade_document(self._kind, stored | {"format": stored["format"]}, path)
            if checksum not in (None, compute_checksum(content)):
                raise ValueError("its content does not match its checksum")
            return stored, parse_document(self._schema, upgraded)

    def _can_restore_record(self, requested: Any) -> bool:
        """Return whether the record is missing or damaged, and its checksum is of `requested`."""
        checksum = self.checksums.read_entries().get(self.record_path)
        if checksum != compute_checksum(_serialize_record(requested)):
            return False
        try:
            self._read_record()
        except UserError as error:
            return not isinstance(error, NewerFormatError)
        return False

    def _load_target(self, path: Path, fingerprint: str) -> Target:
        mesh_path, entries = path.with_suffix(".npz"), self.checksums.read_entries()
        self.checksums.verify_file(path)
        self.checksums.verify_file(mesh_path)
        if path in entries:
            return load_target(path)
        with self.checksums.report_damage(mesh_path):
            verify_zip_members(mesh_path)
        with self.checksums.report_damage(path):
            try:
                target = load_target(path)
            except UserError as error:  # its advice is for a user's own target file
                raise ValueError(f"it cannot be loaded with {mesh_path.name}") from error
            if target.fingerprint != fingerprint:
                raise ValueError(f"its fingerprint is {target.fingerprint}, not {fingerprint}")
        return target


def _serialize_record(record: Any) -> bytes:
    return (json.dumps(to_jsonable_python(record), indent=2) + "\n").encode()


def _fill_defaults(stored: Any, requested: Any) -> Any:
    """Return `stored` with the keys that it predates, at the defaults of `requested`'s types.

    In a plain dictionary, the default is None.
    """
    stored = to_jsonable_python(stored)
    if isinstance(requested, Settings):
        return parse_document(type(requested), stored)
    if not (isinstance(stored, dict) and isinstance(requested, dict)):
        return stored
    defaults = {key: None for key, value in requested.items() if value is None}
    return defaults | {
        key: _fill_defaults(value, requested.get(key)) for key, value in stored.items()
    }
