"""The `predict` command."""

from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from earthshine.common.checksums import compute_file_checksum
from earthshine.common.errors import UserError
from earthshine.common.outputs import claim_files, get_side_path, open_journal
from earthshine.common.progress import create_progress_bar
from earthshine.dataset_tools.image_sources import check_cameras, iter_input_images, list_inputs
from earthshine.dataset_tools.samples import ImageSample
from earthshine.geometry.camera import Camera
from earthshine.geometry.camera_io import load_camera
from earthshine.inference import prediction_writers
from earthshine.inference.overlay_images import open_overlays
from earthshine.inference.pipeline import InferencePipeline
from earthshine.inference.prediction_job import PredictionJob
from earthshine.inference.prediction_writers import CSV_FORMATS
from earthshine.inference.run_directory import RunDirectory
from earthshine.methods.results import Status


def predict(
    run: str | Path,
    *images: str | Path,
    out: str | Path,
    camera: str | Path | Camera | None = None,
    form: str = "table",
    overlays: str | Path | None = None,
    instances: int = 1,
    refine: bool = True,
) -> Counter[Status]:
    """Write the poses in `images` to the CSV file `out`, and return their counts by status.

    After an interruption, the same call reuses the rows of the images that were finished.
    `refine=False` gives the network's own poses.
    """
    out = Path(out)
    _check_options(out, form, instances)
    pipeline = _load_pipeline(run, form, refine)
    files = list_inputs(images)
    _check_image_names(files, form)
    shared_camera = load_camera(camera) if camera else None
    check_cameras(files, shared_camera)
    job_key = repr((_compute_run_checksums(RunDirectory(run)), form, str(overlays), refine))
    is_table = partial(prediction_writers.is_unedited_table, columns=CSV_FORMATS["table"].columns)
    inputs = [camera, *files.values()]
    with (
        claim_files("predict", [out], inputs=inputs, is_unrecorded_output=is_table) as claim,
        open_overlays(Path(overlays), files) if overlays else nullcontext() as overlay_images,
        open_journal(get_side_path(out, ".journal")) as journal,
    ):
        job = PredictionJob(
            pipeline, CSV_FORMATS[form], instances, overlay_images, journal, job_key
        )
        counts = job.write_table(
            claim.get_staging_path(out), _iter_images_with_progress(files, shared_camera)
        )
        if counts.keys() <= {Status.UNREADABLE}:
            raise UserError(f"no image could be used, so {out} is not written; see above")
        claim.publish_files([out])  # before the journal is deleted
    return counts


def _check_options(out: Path, form: str, instances: int) -> None:
    if form not in CSV_FORMATS:
        raise UserError(f"--format {form}: choose one of {', '.join(CSV_FORMATS)}")
    if instances < 1:
        raise UserError(f"--instances {instances}: give 1 or more")
    prediction_writers.check_csv_suffix(out)


def _load_pipeline(run: str | Path, form: str, refine: bool) -> InferencePipeline:
    pipeline = InferencePipeline.load(run, refine)
    pipeline.require_detector()
    if form == "speed" and len(pipeline.targets) > 1:
        raise UserError(f"--format speed has no target column, but {run} has several targets")
    return pipeline


def _check_image_names(files: dict[str, Path], form: str) -> None:
    """Raise `UserError` if the format has no id for an image, or the same id for two."""
    if not (identify_image := CSV_FORMATS[form].identify_image):
        return
    paths_by_id: dict[object, Path] = {}
    for path in files.values():
        if (other_path := paths_by_id.setdefault(identify_image(path), path)) != path:
            raise UserError(
                f"--format {form} would give {other_path} and {path} the same name; "
                "predict them into separate files"
            )


def _compute_run_checksums(run: RunDirectory) -> list[str]:
    """Return the checksum of each file that the run's estimates depend on."""
    networks = map(run.get_onnx_path if run.is_export else run.get_weights_path, run.models)
    files = [
        *sorted(run.directory.glob("*.json")),
        *sorted(run.directory.glob("targets/*")),
        *networks,
    ]
    return list(map(compute_file_checksum, files))


def _iter_images_with_progress(
    files: dict[str, Path], camera: Camera | None
) -> Iterator[ImageSample]:
    with create_progress_bar(transient=True) as progress:
        task = progress.add_task("Predicting", total=len(files))
        for name, path in files.items():
            for sample in iter_input_images(name, path, camera):
                progress.update(task, description=sample.name)
                yield sample
            progress.advance(task)
