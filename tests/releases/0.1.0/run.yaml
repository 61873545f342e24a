version: 1
model: dense.onnx
devices: [gna_sim, cpu]
options:
  gna_sim: {precision: int16, calibration: x.npy}
  cpu: {threads: 1}
shapes: {x: 3x4}
inputs: {x: x.npy}
pin: {cpu: {nodes: [relu]}}
min_subgraph_nodes: 1
on_device_error: fallback
timeout: 60
output: output.npz
