"""Train the demo's classifier and write it, with its samples, beside this file. Needs scikit-learn.

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998),
from the UCI Machine Learning Repository (CC BY 4.0), as shipped with scikit-learn.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

HERE = Path(__file__).parent
SEED = 0
HIDDEN = (64, 32)  # multiples of 8, which accelerators such as Intel's GNA take without padding
HELD_OUT = 360
CALIBRATION = 128


def to_onnx(classifier: MLPClassifier) -> onnx.ModelProto:
    """Convert the trained classifier to an ONNX model of Gemm, Relu and Softmax nodes."""
    nodes, weights, source = [], [], "pixels"
    layers = zip(classifier.coefs_, classifier.intercepts_, strict=True)
    for number, (matrix, bias) in enumerate(layers, start=1):
        dense = f"dense{number}"
        parameters = {f"{dense}.weight": matrix.T, f"{dense}.bias": bias}
        weights += [numpy_helper.from_array(v.astype(np.float32), name) for name, v in parameters.items()]
        nodes.append(helper.make_node("Gemm", [source, *parameters], [f"{dense}.out"], dense, transB=1))
        if number <= len(HIDDEN):
            source = f"relu{number}.out"
            nodes.append(helper.make_node("Relu", [f"{dense}.out"], [source], f"relu{number}"))
    nodes.append(helper.make_node("Softmax", nodes[-1].output, ["probabilities"], "softmax", axis=-1))
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", 64])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", 10])],
        weights,
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)])


def main() -> None:
    pixels, labels = load_digits(return_X_y=True)
    pixels = (pixels / 16).astype(np.float32)
    train, held_out, train_labels, held_out_labels = train_test_split(
        pixels, labels.astype(np.int64), test_size=HELD_OUT, stratify=labels, random_state=SEED
    )
    classifier = MLPClassifier(HIDDEN, alpha=1e-2, max_iter=1000, random_state=SEED).fit(train, train_labels)

    model = to_onnx(classifier)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, HERE / "digits.onnx")
    np.save(HERE / "samples.npy", held_out)
    np.save(HERE / "labels.npy", held_out_labels)
    np.save(HERE / "calibration.npy", train[:CALIBRATION])
    right = int((classifier.predict(held_out) == held_out_labels).sum())
    print(f"{right} of {HELD_OUT} held-out digits right ({right / HELD_OUT:.1%})")


if __name__ == "__main__":
    main()
