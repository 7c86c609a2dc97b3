"""The run directory. It holds all that prediction needs, so it can be moved."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field
from safetensors import safe_open

from earthshine.common.errors import UserError
from earthshine.common.file_io import write_json
from earthshine.common.migrations import DocumentKind, get_current_format, upgrade_document
from earthshine.common.provenance import Provenance, write_provenance
from earthshine.common.settings import Settings
from earthshine.dataset_tools.stored_directory import StoredDirectory, parse_document
from earthshine.inference.image_statistics import ReferenceImageStatistics
from earthshine.methods.confidence_calibration import ConfidenceCalibration
from earthshine.methods.inference_settings import InferenceSettings
from earthshine.targets.target import Target, get_fingerprints

_REMEDY = "repeat its train, enrol or export command"
EXPECTED_COMPLETE_RUN = f"a finished run; {_REMEDY}"


class RunRecord(Settings):
    """The schema of run.json. Field names are stored keys."""

    format: int
    engine: Literal["torch", "onnx"]
    targets: Annotated[list[str], Field(min_length=1)]
    """Fingerprints of `targets/0.yaml`, `targets/1.yaml` and so on."""
    networks: Annotated[dict[str, dict[str, Any]], Field(min_length=1)]
    """Each model's settings."""
    training: dict[str, Any]
    """The inputs and options of the command, which decide whether it may resume."""
    inference: InferenceSettings = InferenceSettings()
    """The predictor's thresholds. They are stored so that new defaults do not change results."""


class RunDirectory:
    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory)
        self.log_path = self.directory / "log.csv"
        self.record_path = self.directory / "run.json"
        self._calibration_path = self.directory / "calibration.json"
        self._statistics_path = self.directory / "appearance.json"
        self._storage = StoredDirectory(self.record_path, "run", RunRecord, _REMEDY)
        self.checksums = self._storage.checksums
        """Its `write_file` and `read_file` serve all files but the log and checkpoints."""

    def get_weights_path(self, model: str) -> Path:
        return self.directory / f"{model}.safetensors"

    def get_onnx_path(self, model: str) -> Path:
        return self.directory / f"{model}.onnx"

    def get_checkpoint_path(self, model: str) -> Path:
        return self.directory / f"{model}.ckpt"

    @staticmethod
    def build_record(
        targets: Sequence[Target],
        networks: Mapping[str, Any],
        training: dict[str, Any],
        inference: InferenceSettings | None = None,
    ) -> dict[str, Any]:
        """Return the content of run.json. `networks` has each model's settings.

        Pass settings as `Settings` objects, so that a run that predates one of their keys resumes.
        """
        return {
            "format": get_current_format("run"),
            "engine": "torch",
            "targets": get_fingerprints(targets),
            "networks": dict(networks),
            "training": training,
            "inference": inference or InferenceSettings(),
        }

    def check_job_matches(self, record: dict[str, Any]) -> None:
        """Raise `UserError` unless the directory is empty, or holds this job with no damage."""
        # A run of format 1 resumes with the inference settings of its release.
        has_default_settings = record["inference"] == InferenceSettings()
        is_inference_ignored = has_default_settings and self.predates_inference_settings
        ignored_keys = ["inference"] if is_inference_ignored else []
        self._storage.check_job(record, record["targets"], ignored_keys)
        for path in self.checksums.read_entries():
            if path.exists() and path != self.record_path:
                self.checksums.verify_file(path)
        # A run of format 1 has no checksums, so parsing is all that can be checked.
        for path in filter(Path.exists, map(self.get_weights_path, record["networks"])):
            with self.checksums.report_damage(path):
                safe_open(path, "numpy")
        if self._calibration_path.exists():
            _ = self.calibration
        if self._statistics_path.exists():
            _ = self.reference_statistics

    def initialize_directory(
        self,
        record: dict[str, Any],
        targets: Sequence[Target],
        provenance: Provenance | None = None,
    ) -> None:
        """Write what is missing of run.json, the targets and the checksums.

        `provenance` is stored only if the run is new.
        """
        self.check_job_matches(record)
        network_files = self._list_network_files(record)
        if not all(map(Path.exists, network_files)):
            self._calibration_path.unlink(missing_ok=True)  # it was fitted to the lost weights
        is_new = not self.record_path.exists()
        self._storage.write_job(record, targets)
        if provenance and is_new:  # an older run must not get the date of its resumption
            write_provenance(self.directory, provenance)
        entries = self.checksums.read_entries()
        results = [*network_files, self._statistics_path, self._calibration_path]
        self.checksums.record_files(
            path for path in results if path.exists() and path not in entries
        )

    def finish(
        self, calibration: ConfidenceCalibration, statistics: ReferenceImageStatistics
    ) -> None:
        self._write_document("appearance", self._statistics_path, statistics)
        self._write_document("calibration", self._calibration_path, calibration)

    @property
    def is_finished(self) -> bool:
        """Whether run.json loads, and every file of a finished run exists."""
        try:
            record = self._storage.load_record().model_dump()
        except UserError:
            return False
        expected = [
            *self._list_network_files(record),
            *self._storage.list_target_files(len(record["targets"])),
            *self.checksums.read_entries(),
            self._statistics_path,
            self._calibration_path,
        ]
        return all(map(Path.exists, expected))

    @cached_property
    def record(self) -> dict[str, Any]:
        """The content of run.json, in the current format."""
        if not (self.record_path.is_file() or self.record_path in self.checksums.read_entries()):
            raise UserError(f"{self.directory} is not a run; make one with `earthshine train`")
        return self._storage.load_record().model_dump()

    @property
    def models(self) -> list[str]:
        return list(self.record["networks"])

    @property
    def is_export(self) -> bool:
        return bool(self.record["engine"] == "onnx")

    @cached_property
    def targets(self) -> list[Target]:
        return self._storage.load_targets(self.record["targets"])

    @property
    def inference_settings(self) -> InferenceSettings:
        return InferenceSettings(**self.record["inference"])

    @property
    def predates_inference_settings(self) -> bool:
        """Whether run.json loads and stores no inference settings, as in format 1."""
        try:
            return "inference" not in self._storage.stored_record
        except UserError:
            return False

    def get_model_settings(self, model: str) -> dict[str, Any]:
        return dict(self.record["networks"][model])

    @property
    def calibration(self) -> ConfidenceCalibration:
        return self._read_document("calibration", self._calibration_path, ConfidenceCalibration)

    @property
    def reference_statistics(self) -> ReferenceImageStatistics:
        return self._read_document("appearance", self._statistics_path, ReferenceImageStatistics)

    def _write_document(self, kind: DocumentKind, path: Path, content: Settings) -> None:
        document = {"format": get_current_format(kind)} | content.model_dump(mode="json")
        with self.checksums.write_file(path) as temporary_path:
            write_json(temporary_path, document)

    def _read_document[S: Settings](self, kind: DocumentKind, path: Path, schema: type[S]) -> S:
        with self.checksums.read_file(path):
            stored = json.loads(path.read_bytes())
            stored = {"samples": stored} if isinstance(stored, list) else stored
            document = upgrade_document(kind, stored, path)
            del document["format"]
            return parse_document(schema, document)

    def _list_network_files(self, record: dict[str, Any]) -> list[Path]:
        get_path = self.get_onnx_path if record["engine"] == "onnx" else self.get_weights_path
        return list(map(get_path, record["networks"]))
