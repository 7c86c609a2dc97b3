"""OpenCV's KCF and TLD on frames.npy, for drogue.py. It needs opencv-contrib-python-headless."""

import json
import sys
import time

import cv2
import numpy as np

BOX_SCALE = 3  # they track the whole drogue, as the port alone has too few pixels

frames = np.load(sys.argv[1])
top_left, bottom_right = np.array(json.loads(sys.argv[2]))
initial_size = BOX_SCALE * (bottom_right - top_left)
initial_box = tuple(
    np.r_[(top_left + bottom_right - initial_size) / 2, initial_size].round().astype(int).tolist()
)
results = {}
for name, tracker in (("KCF", cv2.TrackerKCF_create()), ("TLD", cv2.legacy.TrackerTLD_create())):
    boxes, seconds = [], []
    tracker.init(cv2.cvtColor(frames[0], cv2.COLOR_GRAY2BGR), initial_box)
    for frame in frames:
        image = cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR)
        start_time = time.perf_counter()
        is_tracked, box = tracker.update(image)
        seconds.append(time.perf_counter() - start_time)
        corner, size = np.reshape(box if is_tracked else [np.nan] * 4, (2, 2))
        boxes.append((corner + size / 2 + np.array([[-0.5], [0.5]]) * size / BOX_SCALE).tolist())
    results[name] = boxes, seconds
print(json.dumps(results))
