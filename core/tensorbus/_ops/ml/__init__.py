"""The operators of `ai.onnx.ml`, in which classical models and their pipelines are exported."""

from tensorbus._ops.ml import features, linear, maps, svm, trees

OPERATORS = [*features.OPERATORS, *linear.OPERATORS, *maps.OPERATORS, *svm.OPERATORS, *trees.OPERATORS]
