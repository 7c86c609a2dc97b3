# Fixed materials and exposure, in orbit. Only the pose and the directions of sun and Earth vary.
pose: {apparent_size: {log_uniform: [0.25, 1]}, cut_off: 0}
materials: off
sun: {soft: 0, front: 1}
second_light: off
environment:
  earth:
    {chance: 1, altitude_km: 700, cloud_cover: 0.4, sun_zenith_deg: {uniform: [0, 80]}, globe: true}
  voronoi: off
  magic: off
look: off
