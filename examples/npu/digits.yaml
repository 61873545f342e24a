# The digit classifier's accuracy and time with four formats of weights. Needs no network.
#   tensorbus run examples/npu/digits.yaml
model: ../digits/digits.onnx
dataset: {path: ../digits/samples.npy, labels: ../digits/labels.npy, batch: 1}
devices: [npu_sim, cpu]
options:
  npu_sim: {chip: chip.yaml, calibration: ../digits/calibration.npy}
matrix:
  options:
    npu_sim: {weights: [int8, mxfp8, int4, mxfp4]}
