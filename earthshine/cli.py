"""The command line: arguments in, one library call, results out."""

import json
import logging
import os
import signal
import sys
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import earthshine
from earthshine.common.command_line import record_command_line
from earthshine.common.errors import UserError
from earthshine.common.progress import ConsoleHandler
from earthshine.methods.registry import METHOD_PACKAGES

app = typer.Typer(
    help="From a 3D model to labeled images, a pose network, and its score on real images.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Output = Annotated[Path, Option("-o", "--out", help="Output path.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting; repeatable.")
]
Incomplete = Annotated[bool, Option("--incomplete", help="Accept a dataset with missing frames.")]
CameraFile = Annotated[Path | None, Option(help="SPEED+, BOP, OpenCV or ROS calibration file.")]
Refine = Annotated[bool, Option(help="Whether to fit the mesh's edges to the image.")]


@app.command()
def demo(out: Output = Path("demo")) -> None:
    """Render, train and evaluate a built-in satellite."""
    print(earthshine.demo(out).describe())


@app.command()
def doctor() -> None:
    """Report versions and devices, and what is missing. Exits with 1 if a command cannot run."""
    report = earthshine.doctor()
    print(report.describe())
    raise typer.Exit(1 if report.missing else 0)


@app.command()
def init(
    mesh: Annotated[Path, Argument(help="OBJ, PLY, STL, GLB, glTF, .blend or STEP file.")],
    out: Output,
    units: Annotated[
        str | None, Option(metavar="m|cm|mm|in", help="Length unit of the mesh; STEP needs none.")
    ] = None,
    keypoints: Annotated[Path | None, Option(help="x y z rows in metres; else automatic.")] = None,
    symmetry: Annotated[str, Option(metavar="auto|none", help="Symmetry detection.")] = "auto",
    tolerance: Annotated[
        float, Option(help="Symmetry tolerance, as a fraction of the diameter.")
    ] = 0.01,
) -> None:
    """Make a target file, and a preview image, from a mesh."""
    earthshine.init(
        mesh, units=units, out=out, keypoints=keypoints, symmetry=symmetry, tolerance=tolerance
    )


@app.command()
def render(
    targets: Annotated[
        list[str],
        Argument(help="Target files, BOP model directories, or boxsat, hexsat, stage or drogue."),
    ],
    out: Output,
    frames: Annotated[int | None, Option("-n", help="Frames: 1000, or one per pose.")] = None,
    seed: Annotated[int, Option(help="Random seed.")] = 0,
    recipe: Annotated[
        str, Option(help="nominal, randomized, clutter, refuelling, or a YAML file.")
    ] = "randomized",
    overrides: Overrides = None,
    camera: CameraFile = None,
    poses: Annotated[Path | None, Option(help="Render these poses: SPEED JSON or CSV.")] = None,
    window: Annotated[
        int | None, Option(help="Maximum side of the render region, in pixels.")
    ] = None,
    workers: Annotated[
        int | None, Option(min=1, help="Processes; one per core by default.")
    ] = None,
    threads: Annotated[
        int | None, Option(min=1, help="Threads per process; by default the cores are divided.")
    ] = None,
    timeout_s: Annotated[
        float, Option("--timeout", help="Seconds that a worker may be idle before it is replaced.")
    ] = 120,
    device: Annotated[str, Option(help="auto, cpu, optix, cuda, hip, metal or oneapi.")] = "auto",
    shard: Annotated[
        str, Option(metavar="I/N", help="Render only partition I of N, from 0.")
    ] = "0/1",
    on: Annotated[str, Option(metavar="local|slurm|dask", help="Render backend.")] = "local",
) -> None:
    """Render labeled frames with Cycles. Run it again to resume or extend."""
    from earthshine.renderer.worker_launch import prelaunch_worker

    with prelaunch_worker() if on == "local" else nullcontext():
        earthshine.render(
            *targets,
            out=out,
            frames=frames,
            seed=seed,
            recipe=recipe,
            overrides=overrides or (),
            camera=camera,
            poses=poses or (),
            window=window,
            workers=workers,
            threads=threads,
            timeout_s=timeout_s,
            device=device,
            shard=shard,
            on=on,
        )


@app.command()
def inspect(
    dataset: Path,
    out: Annotated[
        Path | None, Option("-o", "--out", help="Output image; by default in the dataset.")
    ] = None,
) -> None:
    """Check a dataset's shards, draw a contact sheet with labels, and plot its coverage."""
    print(earthshine.inspect(dataset, out=out).describe())


@app.command()
def convert(
    dataset: Path,
    out: Path,
    to: Annotated[str, Option(metavar="bop|coco|yolo|speed", help="The format to write.")],
    upscale: Annotated[bool, Option("--upscale", help="Accept frames capped by --window.")] = False,
    incomplete: Incomplete = False,
) -> None:
    """Write composited images and their labels for another tool. Run it again to resume."""
    earthshine.convert(dataset, out, to=to, upscale=upscale, incomplete=incomplete)


@app.command()
def train(
    datasets: Annotated[
        list[Path], Argument(help="Rendered, BOP, SPEED(+), or images with a CSV.")
    ],
    out: Output,
    models: Annotated[
        list[str] | None,
        Option("--model", help=f"One of {', '.join(METHOD_PACKAGES)}; repeatable."),
    ] = None,
    preset: Annotated[
        str | None, Option(metavar="small|large|xu", help="By default large on a GPU, else small.")
    ] = None,
    minutes: Annotated[float | None, Option(help="Training time; 30 by default.")] = None,
    steps: Annotated[
        int | None, Option(help="Optimizer steps over all networks, in place of --minutes.")
    ] = None,
    start_from: Annotated[Path | None, Option("--from", help="Fine-tune this run.")] = None,
    overrides: Overrides = None,
    target: Annotated[
        list[str] | None, Option(help="A target's file, or its name in the datasets; repeatable.")
    ] = None,
    camera: CameraFile = None,
    incomplete: Incomplete = False,
    devices: Annotated[int | None, Option(help="Processes; one per GPU by default.")] = None,
    device: Annotated[str, Option(metavar="auto|cpu|cuda", help="Training device.")] = "auto",
) -> None:
    """Train a detector and a pose network. Run it again to resume."""
    earthshine.train(
        *datasets,
        out=out,
        models=models or (),
        preset=preset,
        devices=devices,
        device=device,
        minutes=minutes,
        steps=steps,
        start_from=start_from,
        target=target or (),
        camera=camera,
        incomplete=incomplete,
        overrides=overrides or (),
    )


@app.command()
def enrol(
    run: Annotated[Path, Argument(help="A run whose method has templates.")],
    datasets: Annotated[list[Path], Argument(help="Frames of the new targets, from all sides.")],
    out: Output,
    targets: Annotated[
        list[str] | None, Option("--target", help="By default all new ones; repeatable.")
    ] = None,
) -> None:
    """Add targets to a run's template database, without training."""
    earthshine.enrol(run, *datasets, out=out, target=targets or ())


@app.command()
def predict(
    run: Annotated[Path, Argument(help="A trained run, or its export.")],
    images: Annotated[list[Path], Argument(help="Image files, directories of them, or videos.")],
    out: Output,
    camera: CameraFile = None,
    output_format: Annotated[
        str, Option("--format", metavar="table|speed|bop", help="Output format.")
    ] = "table",
    overlays: Annotated[Path | None, Option(help="Directory for pose overlay images.")] = None,
    instances: Annotated[int, Option(help="Maximum instances per image.")] = 1,
    refine: Refine = True,
) -> None:
    """Write each image's pose, covariance and status as CSV. Run it again to resume."""
    counts = earthshine.predict(
        run,
        *images,
        out=out,
        camera=camera,
        form=output_format,
        overlays=overlays,
        instances=instances,
        refine=refine,
    )
    _print_counts(counts)


@app.command()
def track(
    run: Annotated[Path, Argument(help="A trained run, or its export.")],
    video: Annotated[Path, Argument(help="A video, a directory of images, or a dataset.")],
    out: Output,
    camera: CameraFile = None,
    dt: Annotated[float | None, Option(help="Frame interval, in seconds.")] = None,
    overlay: Annotated[bool, Option(help="Whether to write a video beside the CSV.")] = True,
    refine: Refine = True,
) -> None:
    """Track the target, and write its filtered poses and velocities as CSV."""
    counts = earthshine.track(
        run, video, out=out, camera=camera, dt=dt, overlay=overlay, refine=refine
    )
    _print_counts(counts)


def _print_counts(statuses: Counter[Any]) -> None:
    print(", ".join(f"{count} {status}" for status, count in statuses.most_common()))


@app.command()
def export(
    run: Path,
    out: Annotated[Path | None, Option("-o", "--out", help="By default RUN/onnx.")] = None,
) -> None:
    """Write a run as ONNX, for predicting without torch."""
    earthshine.export(run, out=out)


@app.command()
def triangulate(
    marks: Annotated[Path, Argument(help="CSV with the columns image, keypoint, u, v.")],
    poses: Annotated[Path, Option(help="The images' poses: SPEED JSON, or CSV.")],
    camera: Annotated[Path, Option(help="SPEED+, BOP, OpenCV or ROS calibration file.")],
    out: Output,
    target: Annotated[Path | None, Option(help="Also write a target file with no mesh.")] = None,
) -> None:
    """Triangulate 3D keypoints from 2D annotations in images of known pose."""
    result = earthshine.triangulate(marks, poses=poses, camera=camera, out=out, target=target)
    print(result.describe())


@app.command()
def evaluate(
    testset: Annotated[Path, Argument(help="Rendered, BOP, SPEED(+), or images with a CSV.")],
    run: Annotated[list[Path] | None, Option(help="A run to score; repeatable.")] = None,
    predictions: Annotated[
        list[Path] | None, Option(help="A predict CSV, or a SPEED or BOP submission; repeatable.")
    ] = None,
    boxes: Annotated[
        str, Option(metavar="detected|true", help="Source of the boxes.")
    ] = "detected",
    target: Annotated[str | None, Option(help="By default the run's, or the test set's.")] = None,
    camera: CameraFile = None,
    twins: Annotated[
        int | None, Option(help="Real images that get a paired render; 50 with a run.")
    ] = None,
    out: Annotated[
        Path | None, Option("-o", "--out", help="By default derived from what is scored.")
    ] = None,
    incomplete: Incomplete = False,
    refine: Refine = True,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score runs or predictions on labeled images, and write a report."""
    evaluation = earthshine.evaluate(
        testset,
        run=run or (),
        predictions=predictions or (),
        boxes=boxes,
        target=target,
        camera=camera,
        twins=twins,
        refine=refine,
        incomplete=incomplete,
        out=out,
    )
    print(json.dumps(evaluation.summary) if as_json else evaluation.describe())


@app.command()
def diagnose(
    run: Path,
    images: Annotated[list[Path], Argument(help="Image files, directories of them, or videos.")],
    camera: CameraFile = None,
) -> None:
    """Report the domain shift of unlabeled images, and which randomization ranges to widen."""
    print(earthshine.diagnose(run, *images, camera=camera).describe())


@app.command()
def study(
    source: Annotated[
        str, Argument(help="A YAML file, or randomizers, symmetry, sim_to_real or xu.")
    ],
    out: Output,
    target: Annotated[str | None, Option(help="Replaces the study's target.")] = None,
    camera: CameraFile = None,
    testsets: Annotated[
        list[Path] | None, Option("--testset", help="Replaces the study's test sets; repeatable.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Render, train and score variants side by side. Run it again to resume."""
    result = earthshine.study(
        source,
        out=out,
        target=target,
        camera=camera,
        testsets=testsets or (),
        overrides=overrides or (),
    )
    print(result.describe())


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as for Ctrl-C
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # otherwise each download retry prints
    logging.getLogger("earthshine").setLevel(logging.INFO)
    logging.basicConfig(
        handlers=[ConsoleHandler()], format="%(message)s", level="ERROR", force=True
    )
    arguments = sys.argv[1:] or ["--help"]
    try:
        with record_command_line(arguments):
            sys.exit(app(arguments, prog_name="earthshine", standalone_mode=False))
    except typer.TyperException as error:
        message = f"{error.format_message()} See --help."
    except (UserError, OSError) as error:
        message = str(error)
    print("error:", *message.splitlines(), file=sys.stderr)
    sys.exit(2)
