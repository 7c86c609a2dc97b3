format: 1
name: bracket
mesh: 0.npz
units: m
keypoints:
- [-0.46, -0.23, 0.1]
- [-0.46, 0.07, 0.1]
- [-0.3, -0.2, -0.05]
- [-0.3, 0.2, -0.05]
- [-0.26, -0.23, 0.1]
- [0.17, 0.03, 0.45]
- [0.17, 0.17, 0.45]
- [0.27, 0.03, 0.45]
- [0.27, 0.17, 0.45]
- [0.3, -0.2, -0.05]
- [0.3, -0.2, 0.05]
- [0.3, 0.2, -0.05]
symmetry:
  discrete: []
  continuous: []
parts:
  base: {finish: any}
  post: {finish: any}
  solar_tab: {finish: solar_cells}
