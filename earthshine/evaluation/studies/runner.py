"""The `study` command: train variants, and compare their scores."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from earthshine.common.devices import choose_device
from earthshine.common.errors import UserError
from earthshine.dataset_tools.annotations import require_images
from earthshine.dataset_tools.readers import open_testset
from earthshine.evaluation.evaluate import evaluate
from earthshine.evaluation.output_files import (
    FRAMES_FILE_NAME,
    REPORT_FILE_NAME,
    claim_report,
    require_separate_output,
)
from earthshine.evaluation.studies.directory_names import (
    compute_dataset_name,
    compute_evaluation_name,
    compute_run_name,
)
from earthshine.evaluation.studies.report import (
    STUDY_COLUMNS,
    TABLE_FILE_NAME,
    StudyResult,
    write_study,
)
from earthshine.evaluation.studies.settings import (
    StudyRenderSettings,
    StudySettings,
    SyntheticTestSetSettings,
    Variant,
    merge_stage_settings,
    read_study,
)
from earthshine.geometry.camera import DEFAULT_CAMERA, Camera
from earthshine.geometry.camera_io import load_camera
from earthshine.randomizers.recipe import Recipe, load_recipe
from earthshine.renderer.render import render
from earthshine.targets.target import Target
from earthshine.targets.target_io import load_target
from earthshine.training.presets import resolve_train_settings
from earthshine.training.train import train

log = logging.getLogger(__name__)

_TestSet = Path | SyntheticTestSetSettings


def study(
    source: str | Path,
    *,
    out: str | Path,
    target: str | Path | Target | None = None,
    camera: str | Path | Camera | None = None,
    testsets: Sequence[str | Path] = (),
    overrides: Sequence[str] = (),
) -> StudyResult:
    """Run or resume the study `source` in the directory `out`, and return its table.

    `target`, `camera` and `testsets` replace those of the study file.
    """
    settings, base_directory = read_study(source, overrides)
    target = target or settings.target and _resolve_name(base_directory, settings.target)
    if not target:
        raise UserError(f"{source} names no target; add --target")
    camera = camera or settings.camera and _resolve_name(base_directory, settings.camera)
    all_testsets: list[_TestSet] = [Path(testset) for testset in testsets] or [
        base_directory / testset if isinstance(testset, str) else testset
        for testset in settings.testsets
    ]
    output_directory = Path(out)
    runner = _StudyRunner(
        settings,
        base_directory,
        output_directory,
        load_target(target),
        load_camera(camera or DEFAULT_CAMERA),
    )
    runner.check_settings(all_testsets)
    inputs = [source, *all_testsets]
    with claim_report("study", output_directory, [TABLE_FILE_NAME], inputs) as claim:
        frames = runner.score_variants(all_testsets)
        return write_study(claim, output_directory, Path(source).stem, frames, settings.boxes)


def _resolve_name(base_directory: Path, name: str) -> str:
    """Return the path of the file `name` in `base_directory`, or else `name`, as a built-in."""
    return str(base_directory / name) if (base_directory / name).is_file() else name


@dataclass(frozen=True)
class _StudyRunner:
    """Directories are named by their settings, so variants with equal settings share them."""

    settings: StudySettings
    base_directory: Path
    output_directory: Path
    target: Target
    camera: Camera

    def check_settings(self, testsets: Sequence[_TestSet]) -> None:
        """Raise `UserError` for an invalid variant or test set, before any of them is run."""
        if not testsets:
            raise UserError("the study has no test set; add --testset")
        for name, variant in self.settings.variants.items():
            try:
                self._check_variant(variant)
            except UserError as error:
                raise UserError(f"variant '{name}': {error}") from error
        training_seeds = {
            merge_stage_settings(self.settings.render, variant.render).seed
            for variant in self.settings.variants.values()
        }
        for testset in testsets:
            if isinstance(testset, Path):
                require_images(open_testset(testset, self.target, None))
                require_separate_output(testset, self.output_directory)
                continue
            seed = merge_stage_settings(self.settings.render, testset).seed
            if seed in training_seeds:
                raise UserError(
                    f"a rendered test set has seed {seed}, the seed of the training frames; "
                    "give it another"
                )

    def score_variants(self, testsets: Sequence[_TestSet]) -> pd.DataFrame:
        """Return `STUDY_COLUMNS` for each seed, variant, test set and instance."""
        directories = self._prepare_testsets(testsets)
        tables = []
        for seed in self.settings.seeds:
            for name, variant in self.settings.variants.items():
                run = self._train_variant(name, variant, seed)
                tables += [
                    self._score_run(run, directory).assign(variant=name, seed=seed, testset=testset)
                    for testset, directory in directories.items()
                ]
        return pd.concat(tables)

    def _check_variant(self, variant: Variant) -> None:
        recipe = self._load_recipe(merge_stage_settings(self.settings.render, variant.render))
        training = merge_stage_settings(self.settings.train, variant.train)
        if training.minutes and training.steps:
            raise UserError(
                f"train has minutes {training.minutes:g} and steps {training.steps}; give only one"
            )
        resolve_train_settings(
            training.models,
            training.preset,
            None,
            [self.target],
            recipe,
            training.set,
            choose_device(),
        )

    def _prepare_testsets(self, testsets: Sequence[_TestSet]) -> dict[str, Path]:
        """Render the synthetic test sets, and return the directories of all by unique names."""
        directories: dict[str, Path] = {}
        for number, testset in enumerate(testsets, start=1):
            if isinstance(testset, SyntheticTestSetSettings):
                rendering = merge_stage_settings(self.settings.render, testset)
                name = testset.name or f"{Path(rendering.recipe).stem} renders"
                directory = self._render_dataset(rendering)
            else:
                name, directory = testset.resolve().name, testset
            directories[f"{name} ({number})" if name in directories else name] = directory
        return directories

    def _train_variant(self, name: str, variant: Variant, seed: int) -> Path:
        log.info("Variant '%s', seed %d", name, seed)
        dataset = self._render_dataset(merge_stage_settings(self.settings.render, variant.render))
        training = merge_stage_settings(self.settings.train, variant.train)
        return train(
            dataset,
            out=self.output_directory
            / "runs"
            / compute_run_name(name, dataset.name, training, seed),
            models=training.models,
            preset=training.preset,
            minutes=training.minutes,
            steps=training.steps,
            overrides=[*training.set, f"seed={seed}"],
        )

    def _score_run(self, run: Path, testset: Path) -> pd.DataFrame:
        boxes = self.settings.boxes
        annotations = open_testset(testset, self.target, None)
        name = compute_evaluation_name(testset, annotations, boxes, STUDY_COLUMNS)
        directory = run / "evaluations" / name
        if (directory / REPORT_FILE_NAME).exists():  # a resumed study has evaluated it already
            return pd.read_csv(
                directory / FRAMES_FILE_NAME, usecols=STUDY_COLUMNS, float_precision="round_trip"
            )
        return evaluate(testset, run=run, boxes=boxes, twins=0, out=directory).frames[STUDY_COLUMNS]

    def _load_recipe(self, rendering: StudyRenderSettings) -> Recipe:
        return load_recipe(_resolve_name(self.base_directory, rendering.recipe), rendering.set)

    def _render_dataset(self, rendering: StudyRenderSettings) -> Path:
        recipe = self._load_recipe(rendering)
        name = compute_dataset_name(self.target, self.camera, recipe, rendering)
        return render(
            self.target,
            out=self.output_directory / "datasets" / name,
            recipe=recipe,
            camera=self.camera,
            frames=rendering.frames,
            window=rendering.window,
            seed=rendering.seed,
        ).folder
