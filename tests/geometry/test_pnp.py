from dataclasses import replace

import numpy as np
import pytest
from helpers import rng_strategy, sample_random_pose
from hypothesis import given

from earthshine import Symmetry
from earthshine.geometry.array_ops import normalize_vectors
from earthshine.geometry.pnp import Correspondences, PoseSolverError, solve_pnp
from earthshine.geometry.pose_errors import compute_pose_error


def make_exact_correspondences(points, pose):
    return Correspondences(
        points,
        normalize_vectors(pose.apply(points)),
        np.ones(len(points)),
        np.full(len(points), 1e-3),
    )


def compute_solution_score(correspondences, truth):
    return compute_pose_error(
        solve_pnp(correspondences).body_to_camera, truth, Symmetry()
    ).speed_score


@given(rng_strategy)
def test_solve_pnp_tolerates_one_third_outliers(rng):
    truth = sample_random_pose(rng)
    correspondences = make_exact_correspondences(rng.uniform(-1, 1, (15, 3)), truth)
    correspondences.bearings[:5] = normalize_vectors(
        correspondences.bearings[:5] + rng.normal(0, 0.1, (5, 3))
    )
    assert compute_solution_score(correspondences, truth) < 0.002


@given(rng_strategy)
def test_solve_pnp_selects_hypothesis_with_higher_weight(rng):
    points = rng.uniform(-1, 1, (8, 3))
    truth, alternative = sample_random_pose(rng), sample_random_pose(rng)
    field_pairs = zip(
        *(vars(make_exact_correspondences(points, pose)).values() for pose in (alternative, truth)),
        strict=True,
    )
    correspondences = replace(
        Correspondences(*map(np.concatenate, field_pairs)), weights=np.repeat([0.35, 0.65], 8)
    )
    assert compute_solution_score(correspondences, truth) < 0.005


@given(rng_strategy)
def test_solve_pnp_downweights_large_angular_std(rng):
    truth = sample_random_pose(rng)
    correspondences = make_exact_correspondences(rng.uniform(-1, 1, (16, 3)), truth)
    correspondences.bearings[:8] = normalize_vectors(
        correspondences.bearings[:8] + rng.normal(0, 1e-3, (8, 3))
    )
    correspondences.angular_stds[:8] = 0.03
    assert compute_solution_score(correspondences, truth) < 1e-4


@given(rng_strategy)
def test_solve_pnp_resolves_planar_ambiguity(rng):
    truth = sample_random_pose(rng, distance=5)
    assert (
        compute_solution_score(
            make_exact_correspondences(rng.uniform(-1, 1, (8, 3)) * [1, 1, 0], truth), truth
        )
        < 1e-4
    )


@pytest.mark.parametrize(
    ("points", "reason"),
    [
        (np.eye(3), "too few"),
        (np.outer(range(6), [0.1, 0.2, 0]), "one line"),
        (np.full((6, 3), np.nan), "too few"),
    ],
)
def test_solve_pnp_rejects_degenerate_points(points, reason):
    with pytest.raises(PoseSolverError, match=reason):
        solve_pnp(make_exact_correspondences(points, sample_random_pose(np.random.default_rng(0))))


def test_solve_pnp_rejects_pose_behind_camera():
    rng = np.random.default_rng(0)
    with pytest.raises(PoseSolverError, match="behind"):
        solve_pnp(
            make_exact_correspondences(
                rng.uniform(-1, 1, (8, 3)), sample_random_pose(rng, distance=-8)
            )
        )
