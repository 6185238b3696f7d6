"""The model card of an export."""

import json
import re
from collections.abc import Mapping
from typing import Any

from msda_dist.data.pixel_rule import PixelRule

READY, NEEDS_LABELS, NOT_USABLE = "ready", "needs_labels", "not_usable"
"""The values of a verdict's `status`."""
STATUS_WORDS = {READY: "Ready", NEEDS_LABELS: "Needs labels", NOT_USABLE: "Not usable"}

_FITS = {
    "squash": "resize the whole image to {size}",
    "crop": "cut the largest centred window of that shape, and resize it to {size}",
    "pad": "resize it to fit within {size}, and centre it on grey (128)",
}
_STATISTICS = """
A third output, `familiarity` `[batch]`, is about the share of the target's known images that are
less familiar. Under 0.05, take the image for unknown.

`statistics.safetensors` is for that, `msda drift` and `msda adapt --from`. It holds statistics of
features (each class's mean, and one covariance), never images. The mean of a class with a single
image is that image's features.
"""
_UNKNOWN = (
    "It names a class for any image. Familiarity finds many that belong to none, but not all."
)


def model_card(description: Mapping[str, Any]) -> str:
    steps, training = description["preprocessing"], description["training"]
    height, width, classes = steps["height"], steps["width"], description["classes"]
    fit = _FITS[steps["fit"]].format(size=f"{height} × {width} (height × width)")
    accuracy, held_out = training["target_accuracy"], training["validation_accuracy"]
    on_target = "Unknown: the target had no labels." if accuracy is None else f"{accuracy:.1%}"
    on_held_out = "Not measured." if held_out is None else f"{held_out:.1%}"
    labels = "Yes: this is an oracle." if training["oracle"] else "No."
    if count := training.get("target_labels"):
        labels = f"Yes, on {count:,}. No image was scored by a model that trained on it."
    warnings = "".join(f"- {_code(warning)}\n" for warning in training["warnings"])
    method = _code(training["method"]) + f", {training['steps']:,} steps"
    method += (
        f", and its classifier refitted as {_code(name)}" if (name := training.get("refit")) else ""
    )
    confidence = "Its confidence is not calibrated, there or elsewhere."
    if verdict := description.get("verdict"):
        on_target = _accuracy(verdict)
        if verdict["is_calibrated"]:
            confidence = (
                "Its mean confidence there was set to its accuracy, and holds nowhere else."
            )
    onnx = f"`model.onnx`{_onnx(description)}"
    scored, unknown = (
        "",
        "It answers with one of its classes for any image, even one that belongs to none.",
    )
    if "statistics" in description:
        scored, unknown = _STATISTICS, _UNKNOWN
    return f"""# Image classifier for {_code(training["target"])}

| | |
|---|---|
| Backbone | {_code(description["architecture"]["backbone"])} |
| Method | {method} |
| Trained with | msda_dist {training["version"]} |
| Sources | {", ".join(map(_code, training["sources"]))} |
| Trained on target labels | {labels} |
| Accuracy on the target | {on_target} |
| Accuracy on held-out labelled images | {on_held_out} |
{_sites(training, verdict or {})}{_verdict(verdict) if verdict else ""}
## Use

`msda predict FOLDER IMAGES --out predictions.csv` needs no more. For {onnx}:

1. Turn the image upright, put it on white, and make it 8-bit RGB.{_pixels(steps)}
2. Bilinearly, with antialiasing, {fit}.
3. Pass `images`: float32 `[batch, 3, {height}, {width}]`, **from 0 to 1**. The model normalises.

It returns `logits` and `probabilities`, both `[batch, {len(classes)}]`. In training, an image above
{steps["stored_size"]} px on its shorter side was first shrunk to that. `msda predict` repeats this,
so its confidences can differ a little from those of the steps above.

`model.json` has the classes and the preprocessing, and `model.safetensors` the weights.
{scored}
## Limits

- {unknown}
- It was adapted to one domain. {confidence}
- The licences of its training data and of its backbone's starting weights apply to it.
{warnings}
## Classes

| output | class |
|---|---|
""" + "".join(f"| {label} | {_code(name)} |\n" for label, name in enumerate(classes))


def _accuracy(verdict: Mapping[str, Any]) -> str:
    if measured := verdict["measured"]:
        return f"{span(measured['accuracy'])}, measured on {measured['labelled']:,} labels."
    if not verdict["estimate"]:
        return "Not measured."
    return f"About {span(verdict['estimate'])}: an estimate, made without labels."


def _sites(training: Mapping[str, Any], verdict: Mapping[str, Any]) -> str:
    """For a model of several new sites."""
    if "sites" not in training:
        return ""
    cells = {n: "Unknown." if a is None else f"{a:.1%}" for n, a in training["sites"].items()}
    for name, own in verdict.get("sites", {}).items():
        cells[name] = f"{_accuracy(own)} Verdict: `{own['verdict']}`."
    cells |= {
        n: f"{a:.1%} of a source's held-out images." for n, a in training["old_sites"].items()
    }
    rows = "".join(f"| {_code(name)} | {cell} |\n" for name, cell in cells.items())
    return f"\n| site | accuracy |\n|---|---|\n{rows}"


def _verdict(verdict: Mapping[str, Any]) -> str:
    """An export of an earlier release has no `status`, and no baseline."""
    status = verdict.get("status", None if verdict["usable"] else NOT_USABLE)
    words = f"**{STATUS_WORDS[status]}** (`{status}`). " if status else ""
    text = f"\n## Verdict\n\n{words}`{verdict['verdict']}`.\n\n"
    text += "".join(f"- {_code(reason)}\n" for reason in verdict["reasons"])
    if rows := beside_baseline(verdict["measured"], verdict.get("held_out")):
        text += "\n| on | answers of | accuracy | balanced accuracy |\n|---|---|---|---|\n"
        text += "".join(f"| {on} | {_code(who)} | {a} | {b} |\n" for on, who, a, b in rows)
    if measured := verdict["measured"]:
        text += "\n| class | recall | precision |\n|---|---|---|\n"
        for name, own in measured["classes"].items():
            text += f"| {_code(name)} | {span(own['recall'])} | {span(own['precision'])} |\n"
    return text


def beside_baseline(
    measured: Mapping[str, Any] | None, held_out: Mapping[str, Any] | None
) -> list[list[str]]:
    """A table's rows: the images, who answers, the accuracy and the balanced accuracy."""
    rows = []
    for scores, images in (measured, "labelled target"), (held_out, "held-out source"):
        if scores and (baseline := scores.get("baseline")):
            on = f"{scores['labelled']:,} {images} images"
            ours = span(scores["accuracy"]), span(scores["balanced_accuracy_interval"])
            theirs = f"{baseline['accuracy']:.0%}", f"{baseline['balanced_accuracy']:.0%}"
            rows += [[on, "this model", *ours], [on, f"always '{baseline['name']}'", *theirs]]
    return rows


def _onnx(description: Mapping[str, Any]) -> str:
    if not (onnx := description.get("onnx")):
        return ""
    data = f", whose weights in `{onnx['data']}` must stay beside it" if "data" in onnx else ""
    return f" (opset {onnx['opset']}, IR version {onnx['ir_version']}){data}"


def span(score: Mapping[str, float] | None) -> str:
    """A measured or estimated share, with its range."""
    if not score:
        return "–"
    value = score["value"] if "value" in score else score["accuracy"]
    return f"{value:.0%} ({score['low']:.0%} to {score['high']:.0%})"


def _pixels(steps: Mapping[str, Any]) -> str:
    if "pixels" not in steps:
        return ""
    rule, text = PixelRule(**steps["pixels"]), " Apply any colour profile."
    if rule.drop_alpha:
        text += " Drop a fourth band: it is no transparency."
    if rule.fixed:
        text += " With more than 8 bits, {:g} is black and {:g} is white.".format(*rule.fixed)
    elif rule.found:
        kinds = dict.fromkeys(levels.kind for levels in rule.found)
        ranges = (" or ".join(map(str, rule.known(kind))) for kind in kinds)
        text += f" With more than 8 bits, scale {', and '.join(ranges)}."
        if rule.other_sites:
            text += " Take the narrowest range that holds the image."
    return text


def _code(text: str) -> str:
    """Users' text as a Markdown code span that is safe in a table."""
    text = json.dumps(text, ensure_ascii=False) if not text.isprintable() else text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    gap = " " * (len(fence) > 1)
    return fence + gap + text.replace("|", r"\|") + gap + fence
