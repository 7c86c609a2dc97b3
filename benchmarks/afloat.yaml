# Several objects in mid-air, each at least a cell of the viewpoint network's grid across.
base: clutter
scene: {resting: false, instances: {uniform: [4, 7]}, distractors: 0, occluders: 0}
pose: {cone_deg: 90, apparent_size: {log_uniform: [0.25, 0.5]}, off_centre: 1}
trace: {denoise: false, samples: 3}
