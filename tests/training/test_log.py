"""The loss terms in `log.csv`, and the check that they are finite."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import FAST_TRAIN_OVERRIDES, FORMAT_1, train_for_steps

from earthshine import UserError
from earthshine.methods.heatmap.network import HeatmapNetwork
from earthshine.training.callbacks import append_log_row


def test_append_log_row_adds_columns_to_format_1_log(tmp_path):
    path = Path(shutil.copy(FORMAT_1 / "interrupted/log.csv", tmp_path))
    before = pd.read_csv(path)
    append_log_row(path, {"model": "drogue", "samples": 18, "loss_hinge": 2.5})
    append_log_row(path, {"model": "detector", "samples": 2, "loss_box": 0.5})
    after = pd.read_csv(path)
    assert list(after) == [*before, "loss_hinge", "loss_box"]
    assert after[list(before)][:3].equals(before)
    assert (after["loss_hinge"][3], after["loss_box"][4]) == (2.5, 0.5)


@pytest.mark.slow
def test_log_has_loss_terms_that_sum_to_loss(tmp_path):
    overrides = ["batch=2", "weights=none", "detector.crop=64"]
    run = train_for_steps(
        FORMAT_1 / "capped", out=tmp_path, steps=2, models=["detector"], overrides=overrides
    )
    log = pd.read_csv(run / "log.csv")
    assert len(log) == 2  # one step for each row, so the medians add up
    assert list(log["loss_score"] + log["loss_box"]) == pytest.approx(list(log["loss"]), abs=1e-3)


@pytest.mark.slow
def test_training_reports_non_finite_loss_before_writing_checkpoint(tmp_path, monkeypatch):
    def compute_nan_loss(network, batch):
        return {"heatmap": network.head.weight.sum() * float("nan")}

    monkeypatch.setattr(HeatmapNetwork, "compute_loss", compute_nan_loss)
    options = {"models": ["heatmap"], "overrides": FAST_TRAIN_OVERRIDES}
    with pytest.raises(UserError, match="not finite by step 1 with learning_rate="):
        train_for_steps(FORMAT_1 / "capped", out=tmp_path, steps=2, **options)
    assert not list(tmp_path.rglob("*.ckpt"))
