# Experiment 4 of Kajak et al.: the segmentation network on real images. It trains for about 10 minutes on a CPU.
#   earthshine study sim_to_real --target tango.yaml --camera camera.json --testset photographs -o study
render: {frames: 2000, window: 256}
train: {steps: 1000, models: [segmentation]}
boxes: "true"
variants:
  randomized: {}
  nominal: {render: {recipe: nominal}}
