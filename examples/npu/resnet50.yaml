# ResNet-50 with four formats of weights, at two sizes of SRAM. Put your model and photographs beside this file.
#   tensorbus run examples/npu/resnet50.yaml --report npu.html
model: resnet50.onnx
dataset:
  path: photos/
  image: &image {fit: crop, mean: [123.7, 116.3, 103.5], scale: [58.4, 57.1, 57.4]}
  batch: 1
devices: [npu_sim, cpu]
options:
  npu_sim:
    chip: chip.yaml
    calibration: {path: photos/, image: *image, limit: 16}
matrix:
  options:
    npu_sim: {weights: [int8, mxfp8, int4, mxfp4], sram_kib: [512, 2048]}
