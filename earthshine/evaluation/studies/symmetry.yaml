# Experiments 1 to 3 of Kajak et al., and a loss that ignores symmetry. It trains for about 16 minutes on a CPU.
#   earthshine study symmetry -o study
target: hexsat
render: {frames: 1200, window: 160, set: ["pose.range_m={log_uniform: [4, 35]}"]}
train: {steps: 800, models: [segmentation]}
boxes: "true"
testsets:
  - {name: 5 m, frames: 150, recipe: nominal, seed: 1, set: [pose.range_m=5]}
  - {name: 17.5 m, frames: 150, recipe: nominal, seed: 2, set: [pose.range_m=17.5]}
  - {name: 30 m, frames: 150, recipe: nominal, seed: 3, set: [pose.range_m=30]}
variants:
  randomized, per cell: {train: {set: [segmentation.symmetry_loss=per_cell]}}
  randomized, per image: {train: {set: [segmentation.symmetry_loss=per_image]}}
  nominal, per image:
    render: {recipe: nominal}
    train: {set: [segmentation.symmetry_loss=per_image]}
  randomized, no symmetry: {train: {set: [segmentation.symmetry_loss=none]}}
