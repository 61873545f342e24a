# Classify 360 handwritten digits in GNA's integers, with 8-bit weights. Needs no network.
#   tensorbus run configs/demo-gna.yaml
#   tensorbus explain configs/demo-gna.yaml --details
model: ../examples/digits/digits.onnx
devices: [gna_sim, cpu]          # GNA has no softmax
options:
  gna_sim:
    precision: int8
    calibration: ../examples/digits/calibration.npy
shapes:
  pixels: [360, 64]              # so that explain can show the memory map without a run
inputs:
  pixels: ../examples/digits/samples.npy
