"""The `demo` command: render, train and evaluate on a built-in satellite."""

from pathlib import Path

from earthshine.common.outputs import get_side_path, lock_output
from earthshine.evaluation.evaluate import Evaluation, evaluate
from earthshine.renderer.render import render
from earthshine.training.train import train


def demo(
    out: str | Path = "demo", *, frames: int = 640, test_frames: int = 100, minutes: float = 7.5
) -> Evaluation:
    """Render `hexsat`, train on it, and return the run's evaluation on held-out frames."""
    directory = Path(out)
    with lock_output(directory, get_side_path(directory / "demo", ".lock")):
        training_set = render("hexsat", out=directory / "frames", frames=frames, window=160)
        test_set = render("hexsat", out=directory / "test", frames=test_frames, seed=1, window=256)
        run = train(training_set, out=directory / "run", minutes=minutes)
        return evaluate(test_set.folder, run=run, out=directory / "evaluation")
