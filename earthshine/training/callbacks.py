"""Lightning callbacks for the progress bar, `log.csv` and the checkpoint.

Lightning's own logger and checkpoint callback do not fit: a run's networks and resumed trainings
share one log, and every file must survive a kill at any moment.
"""

import csv
import logging
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint
from rich.progress import Progress

from earthshine.common.file_io import write_atomically
from earthshine.training.checkpoints import OWNER_KEY

log = logging.getLogger(__name__)

_LEADING_COLUMNS = (
    *("model", "minutes", "samples", "batch_share", "loss"),
    *("val_rotation_deg", "val_speed_score", "val_box_iou", "val_loss"),
)
_LOG_MESSAGE_FORMATS = {
    "val_speed_score": "error %(val_rotation_deg).1f°, score %(val_speed_score).3f",
    "val_box_iou": "IoU %(val_box_iou).3f",
    "val_loss": "loss %(val_loss).3f",
}


class ProgressBarCallback(Callback):
    def __init__(self, bar: Progress, model: str) -> None:
        self._bar = bar
        self._model = model
        self._task = bar.add_task(model, total=1)

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._bar.update(self._task, completed=module.schedule.progress)
        if module.recent_loss is not None:
            description = f"{self._model}, loss {module.recent_loss:.2f}"
            self._bar.update(self._task, description=description)


class CsvLogCallback(Callback):
    """Appends a row to the run's log after each epoch."""

    def __init__(self, path: Path, model: str) -> None:
        self._path = path
        self._model = model

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        elapsed_seconds = module.schedule.elapsed_seconds
        metrics = module.pop_epoch_metrics() | {
            "minutes": elapsed_seconds / 60,
            "samples": module.totals.sample_count,
            "batch_share": module.totals.batch_seconds / elapsed_seconds,
        }
        if not trainer.is_global_zero:
            return
        rounded_metrics = {name: round(value, 4) for name, value in metrics.items()}
        append_log_row(self._path, {"model": self._model} | rounded_metrics)
        for name, text in _LOG_MESSAGE_FORMATS.items():
            if name in metrics:
                message = f"%(minutes).1f min, %(samples)d samples: median validation {text}"
                log.info(message, metrics)


class CheckpointCallback(Checkpoint):
    """Replaces the checkpoint atomically after each epoch, and stores `owner` in it."""

    def __init__(self, path: Path, owner: str | None = None) -> None:
        self._path = path
        self._owner = owner

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint[OWNER_KEY] = self._owner

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        # Every rank must call `save_checkpoint`, though only rank 0 writes.
        open_path = write_atomically if trainer.is_global_zero else nullcontext
        with open_path(self._path) as path:
            trainer.save_checkpoint(path)


def append_log_row(path: Path, row: dict[str, Any]) -> None:
    """Rewrite the CSV file at `path` with `row` appended, and a column for each new key."""
    text = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    reader = csv.DictReader(text.splitlines())
    columns = list(dict.fromkeys([*_LEADING_COLUMNS, *(reader.fieldnames or ()), *row]))
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows([*reader, row])
