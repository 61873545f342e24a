model: dense.onnx
dataset: {path: x.npy, labels: labels.npy}
results: results
expect: {accuracy: 60%}
