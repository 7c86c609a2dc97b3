# A drogue from behind, in the model's colours, against sky, ground or clutter, in any daylight.
pose:
  cone_deg: 20
  apparent_size: {log_uniform: [0.11, 1.2]}
  cut_off: 0
materials: {own_colors: 1, jitter: {uniform: [0, 0.3]}, voronoi: off, magic: off}
sun: {front: 0.85}
environment: {earth: {chance: 0.4, altitude_km: 50}}
look:
  environment: {log_uniform: [0.2, 2.5]}
  part_gain: {uniform: [0, 0.3]}
  part_texture: off
  shading: {uniform: [0, 0.3]}
  blemishes: {chance: 0.15}
  background: {log_uniform: [0.3, 4]}
  stars: off
  exposure: {log_uniform: [0.02, 1]}
  gamma: {uniform: [0.42, 0.75]}
  bloom: {log_uniform: [0.001, 0.04]}
  veil: {chance: 0.2, strength: {log_uniform: [0.001, 0.1]}}
  read_noise: {log_uniform: [0.003, 0.1]}
  sun_disc: {chance: 0.1}
