"""The model card of an export."""

import json
import re
from collections.abc import Mapping
from typing import Any

_FITS = {
    "squash": "resize the whole image to {size}",
    "crop": "cut the largest centred window of that shape, and resize it to {size}",
    "pad": "resize it to fit within {size}, and centre it on grey (128)",
}


def model_card(description: Mapping[str, Any]) -> str:
    steps, training = description["preprocessing"], description["training"]
    height, width, classes = steps["height"], steps["width"], description["classes"]
    fit = _FITS[steps["fit"]].format(size=f"{height} × {width} (height × width)")
    accuracy, held_out = training["target_accuracy"], training["validation_accuracy"]
    on_target = "Unknown: the target had no labels." if accuracy is None else f"{accuracy:.1%}"
    on_held_out = "Not measured." if held_out is None else f"{held_out:.1%}"
    labels = "Yes: this is an oracle." if training["oracle"] else "No."
    warnings = "".join(f"- {_code(warning)}\n" for warning in training["warnings"])
    return f"""# Image classifier for {_code(training["target"])}

| | |
|---|---|
| Backbone | {_code(description["architecture"]["backbone"])} |
| Method | {_code(training["method"])}, {training["steps"]:,} steps |
| Trained with | msda_dist {training["version"]} |
| Sources | {", ".join(map(_code, training["sources"]))} |
| Trained on target labels | {labels} |
| Accuracy on the target | {on_target} |
| Accuracy on held-out labelled images | {on_held_out} |

## Use

`msda predict FOLDER IMAGES --out predictions.csv` needs no more. For `model.onnx`:

1. Turn the image upright, put it on white, and make it 8-bit RGB.
2. Bilinearly, with antialiasing, {fit}.
3. Pass `images`: float32 `[batch, 3, {height}, {width}]`, **from 0 to 1**. The model normalises.

It returns `logits` and `probabilities`, both `[batch, {len(classes)}]`. In training, an image above
{steps["stored_size"]} px on its shorter side was first shrunk to that. `msda predict` repeats this,
so its confidences can differ a little from those of the steps above.

`model.json` has the classes and the preprocessing, and `model.safetensors` the weights.

## Limits

- It answers with one of its classes for any image, even one that belongs to none.
- It was adapted to one domain. Its confidence is not calibrated, there or elsewhere.
- The licences of its training data and of its backbone's starting weights apply to it.
{warnings}
## Classes

| output | class |
|---|---|
""" + "".join(f"| {label} | {_code(name)} |\n" for label, name in enumerate(classes))


def _code(text: str) -> str:
    """Users' text as a Markdown code span that is safe in a table."""
    text = json.dumps(text, ensure_ascii=False) if not text.isprintable() else text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    gap = " " * (len(fence) > 1)
    return fence + gap + text.replace("|", r"\|") + gap + fence
