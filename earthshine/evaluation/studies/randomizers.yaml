# The effect of each part of the domain randomization on real images. It trains for about 45 minutes on a CPU.
#   earthshine study randomizers --target tango.yaml --camera camera.json --testset photographs -o study
render: {frames: 2000, window: 256}
train: {steps: 1000, models: [heatmap]}
boxes: "true"
variants:
  randomized: {}
  nominal: {render: {recipe: nominal}}
  not relit: {train: {set: [relight=false, cache_mb=4096]}}
  500 frames: {render: {frames: 500}}
  500 frames, not relit: {render: {frames: 500}, train: {set: [relight=false, cache_mb=4096]}}
  fixed materials:
    render: {set: [materials=off]}
    train: {set: ["look={part_gain: off, part_texture: off, shading: off, blemishes: off}"]}
  one hard sun:
    render: {set: [sun.soft=0, second_light=off]}
    train: {set: ["look={sun: 1, second_light: off, environment: 0.05, light_tint: off, sun_only: off}"]}
  no backgrounds:
    train: {set: ["look={background: off, stars: off}"]}
  ideal camera:
    train:
      set:
        - "look={bloom: off, veil: off, vignetting: off, defocus_px: off, motion_blur_px: off}"
        - "look={blur_px: 0, read_noise: 0, shot_noise: 0, hot_pixels: off, jpeg_quality: off}"
        - "look={exposure: 0.3, gamma: 0.4545, black_level: 0}"
        - "look={underexposure: off, overexposure: off, overflow: off, ghost: off, sun_disc: off}"
