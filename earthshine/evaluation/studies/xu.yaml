# The ablation of Xu et al.: each variant adds one component. It needs a GPU.
#   earthshine study xu --target tango.yaml --camera camera.json -o study
render: {frames: 10000, window: 768}
train: {steps: 96000, preset: xu, models: [heatmap]}
boxes: "true"
testsets:
  - {frames: 1000, seed: 1}
variants:
  ResNet-50:
    train:
      set:
        - "heatmap={backbone: resnet50.a1_in1k, widths: [256, 256, 256, 256]}"
        - "heatmap={dilation: 1, hard_keypoints: null}"
  HRNet: {train: {set: ["heatmap={dilation: 1, hard_keypoints: null}"]}}
  HRNet and mining: {train: {set: [heatmap.dilation=1]}}
  HRNet, mining and dilation: {}
