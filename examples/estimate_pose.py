"""Render a frame, and estimate its pose with a trained run.

python examples/estimate_pose.py demo/run
"""

import sys
import tempfile

import numpy as np

import earthshine

predictor = earthshine.Predictor.load(sys.argv[1])
true_pose = earthshine.Pose.from_quaternion([0.8, 0.2, -0.4, 0.4], [0.3, -0.2, 7.0])

with tempfile.TemporaryDirectory() as directory:
    dataset = earthshine.render(
        predictor.target, out=directory, poses=[true_pose], recipe="nominal", window=256
    )
    labeled_image = earthshine.finish(dataset, 0)

estimate = predictor.estimate(labeled_image.image, labeled_image.camera)
print("true     ", true_pose.quaternion, true_pose.translation)
if pose := estimate.body_to_camera:
    print("estimated", pose.quaternion, pose.translation)
if estimate.is_accepted:
    sigmas = np.sqrt(estimate.covariance.diagonal())
    print("1 sigma  ", sigmas[:3].round(3), "m,", np.degrees(sigmas[3:]).round(2), "degrees")
print(f"{estimate.status}, with confidence {estimate.confidence:.2f}.", estimate.reason)
