# Everyday objects among others on a table, indoors.
scene:
  resting: true
  instances: {uniform: [5, 10]}
  distractors: {uniform: [5, 12]}
  occluders: {uniform: [0, 2]}
  spread: {uniform: [1.8, 3.2]}
  upright: 0.85
  surface_printed: 0.7
  props: {count: {uniform: [8, 30]}, look_alikes: {uniform: [2, 8]}, stacked: 0.15}
pose:
  apparent_size: {log_uniform: [0.16, 0.45]}
  roll_deg: {normal: [0, 15]}
  off_centre: 0.6
  cut_off: 0
materials: {own_colors: 1, jitter: {uniform: [0, 0.1]}, any_finish: 0.1, voronoi: off, magic: off}
sun: {soft: 0.85}
second_light: {soft: 0.9}
environment: {earth: off, printed: 0.6}
# The table fills the image, so a render region saves no time.
trace: {samples: 1, denoise: true, lossy: true, shard_size: 8, sky_rows: 32}
look:
  environment: {log_uniform: [0.15, 4]}
  part_gain: {uniform: [0, 0.25]}
  part_texture: {chance: 0.3, strength: {uniform: [0.1, 0.5]}}
  shading: {uniform: [0, 0.3]}
  blemishes: off
  background: {log_uniform: [1, 6]}
  exposure: {log_uniform: [0.08, 0.45]}
  saturation: {uniform: [0.7, 1.5]}
  gamma: {uniform: [0.42, 0.75]}
  bloom: {log_uniform: [0.001, 0.04]}
  veil: {chance: 0.2, strength: {log_uniform: [0.001, 0.1]}}
  read_noise: {log_uniform: [0.003, 0.08]}
  black_level: {uniform: [0, 0.04]}
