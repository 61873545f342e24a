"""Export hub models to ONNX: ``export.py FOLDER NAME...`` writes each ``NAME.onnx``.

A name is a key of `RECIPES`, for the exporter that rests on ``torch.export``, or that key and ``-traced``,
for the one that rests on TorchScript. This runs in its own process, and needs only the ``export`` extra.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
import transformers
from torch import Tensor


@dataclass
class Recipe:
    """How to export one model.

    `forward` takes the model and the `inputs`. `axes` names the dynamic axes of inputs.
    """

    model: torch.nn.Module
    forward: Callable[..., Tensor | tuple[Tensor, ...]]
    inputs: dict[str, Tensor]
    outputs: list[str]
    axes: dict[str, dict[int, str]] = field(default_factory=dict)


class Wrapper(torch.nn.Module):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.model, self._forward = recipe.model, recipe.forward

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        return self._forward(self.model, *inputs)


def _first_output(model: torch.nn.Module, *inputs: Tensor) -> Tensor:
    return model(*inputs)[0]


def _classifier(repository: str) -> Recipe:
    model = transformers.AutoModelForImageClassification.from_pretrained(repository)
    return Recipe(model, _first_output, {"pixel_values": torch.zeros(1, 3, 224, 224)}, ["logits"])


def _encoder(model: torch.nn.Module, name: str, *shape: int) -> Recipe:
    return Recipe(model, _first_output, {name: torch.zeros(shape)}, ["last_hidden_state"])


def _text_encoder(model: torch.nn.Module) -> Recipe:
    inputs = {name: torch.ones(2, 9, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
    inputs["attention_mask"][1, 5:] = 0  # or tracing may conclude that nothing is ever masked
    axes = {name: {0: "batch", 1: "length"} for name in inputs}
    return Recipe(model, _first_output, inputs, ["last_hidden_state"], axes)


def _text_classifier(repository: str) -> Recipe:
    recipe = _text_encoder(transformers.AutoModelForSequenceClassification.from_pretrained(repository))
    recipe.outputs = ["logits"]
    return recipe


def _t5() -> Recipe:
    # torch.export cannot decompose T5's default attention.
    model = transformers.T5EncoderModel.from_pretrained("google-t5/t5-small", attn_implementation="eager")
    return _text_encoder(model)


def _wav2vec2() -> Recipe:
    model = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    inputs = {"input_values": torch.zeros(1, 16000)}
    return Recipe(model, _first_output, inputs, ["logits"], {"input_values": {1: "samples"}})


def _gpt2() -> Recipe:
    """One step of decoding, which takes the keys and values so far and returns them longer."""
    model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    config = model.config
    names = [f"{layer}.{part}" for layer in range(config.n_layer) for part in ("key", "value")]

    def step(model: torch.nn.Module, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> tuple:
        cache = transformers.DynamicCache()
        for layer in range(config.n_layer):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    inputs = {
        "input_ids": torch.ones(2, 3, dtype=torch.int64),
        "attention_mask": torch.tensor([[1] * 8, [0] + [1] * 7]),
        "position_ids": torch.arange(5, 8).repeat(2, 1),
    }
    axes = {name: {0: "batch", 1: "total" if name == "attention_mask" else "length"} for name in inputs}
    for name in names:
        inputs[f"past.{name}"] = torch.zeros(2, config.n_head, 5, config.n_embd // config.n_head)
        axes[f"past.{name}"] = {0: "batch", 2: "past"}
    return Recipe(model, step, inputs, ["logits", *(f"present.{name}" for name in names)], axes)


def _detector() -> Recipe:
    """Boxes as centres and sizes, and each class's score for each box, as NonMaxSuppression takes them."""

    def detect(model: torch.nn.Module, image: Tensor) -> tuple[Tensor, Tensor]:
        found = model(image)
        return found.pred_boxes, found.logits.softmax(-1)[..., :-1].transpose(1, 2)

    # The checkpoint's backbone is timm's ResNet, which needs torchvision. transformers has the same one.
    renames = {
        r"model\.conv1\.": "model.embedder.embedder.convolution.",
        r"model\.bn1\.": "model.embedder.embedder.normalization.",
        r"\.downsample\.0\.": ".shortcut.convolution.",
        r"\.downsample\.1\.": ".shortcut.normalization.",
        **{rf"\.conv{n + 1}\.": f".layer.{n}.convolution." for n in range(3)},
        **{rf"\.bn{n + 1}\.": f".layer.{n}.normalization." for n in range(3)},
        **{rf"\.layer{n + 1}\.": f".encoder.stages.{n}.layers." for n in range(4)},
    }
    config = transformers.DetrConfig.from_pretrained("facebook/detr-resnet-50")
    config.backbone_config = transformers.ResNetConfig(out_indices=[1, 2, 3, 4])
    model, report = transformers.DetrForObjectDetection.from_pretrained(
        "facebook/detr-resnet-50", config=config, key_mapping=renames, output_loading_info=True
    )
    if report["missing_keys"]:
        raise RuntimeError(f"the checkpoint lacks {min(report['missing_keys'])}")
    return Recipe(model, detect, {"pixel_values": torch.zeros(1, 3, 256, 320)}, ["boxes", "scores"])


def _bare(repository: str) -> torch.nn.Module:
    return transformers.AutoModel.from_pretrained(repository)


RECIPES: dict[str, Callable[[], Recipe]] = {
    "sentiment": lambda: _text_classifier("distilbert/distilbert-base-uncased-finetuned-sst-2-english"),
    "resnet50": lambda: _classifier("microsoft/resnet-50"),
    "gpt2": _gpt2,
    "detr": _detector,
    "dinov2": lambda: _encoder(_bare("facebook/dinov2-small"), "pixel_values", 1, 3, 224, 224),
    "distilbert": lambda: _text_encoder(_bare("distilbert/distilbert-base-uncased")),
    "t5": _t5,
    "whisper": lambda: _encoder(_bare("openai/whisper-tiny").encoder, "input_features", 1, 80, 3000),
    "wav2vec2": _wav2vec2,
}


def export(name: str, folder: Path) -> None:
    recipe = RECIPES[name.removesuffix("-traced")]()
    if name.endswith("-traced"):
        options = {"dynamo": False, "dynamic_axes": recipe.axes, "opset_version": 17}
    else:
        shapes = tuple(recipe.axes.get(name, {}) for name in recipe.inputs)
        options = {"dynamo": True, "dynamic_shapes": (shapes,) if recipe.axes else None}
    torch.onnx.export(
        Wrapper(recipe).eval(),
        tuple(recipe.inputs.values()),
        folder / f"{name}.onnx",
        input_names=list(recipe.inputs),
        output_names=recipe.outputs,
        **options,
    )


if __name__ == "__main__":
    for name in sys.argv[2:]:
        export(name, Path(sys.argv[1]))
