model: dense.onnx
inputs: {x: x.npy}
dump: {path: dump, layers: [product, relu]}
profile: trace.json
