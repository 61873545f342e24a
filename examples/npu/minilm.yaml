# MiniLM's error and time with four formats of weights, at two bandwidths. The first run downloads 90 MB.
#   tensorbus run examples/npu/minilm.yaml --report npu.html
model: hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
dataset:
  path: sentences.csv
  text: &text {column: sentence, tokenizer: Xenova/all-MiniLM-L6-v2}
  batch: 1
task: embeddings
devices: [npu_sim, cpu]
options:
  npu_sim:
    chip: chip.yaml
    calibration: {path: calibration.csv, text: *text}
matrix:
  options:
    npu_sim: {weights: [int8, mxfp8, int4, mxfp4], dram_gb_per_s: [2, 8]}
