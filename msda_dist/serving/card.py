"""The model card of an export. Its text is in `card.md.jinja`."""

import json
import re
from collections.abc import Mapping
from typing import Any

import jinja2

from msda_dist.data.pixel_rule import PixelRule
from msda_dist.runs.coverage import COVERAGE, Coverage
from msda_dist.storage.upgrades.pixel_rules import upgrade_pixel_rule

READY, NEEDS_LABELS, NOT_USABLE = "ready", "needs_labels", "not_usable"
"""The values of a verdict's `status`."""
STATUS_WORDS = {READY: "Ready", NEEDS_LABELS: "Needs labels", NOT_USABLE: "Not usable"}


class _Environment(jinja2.Environment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """A field that a damaged file lacks raises that file's error, which Jinja would swallow."""
        return obj[attribute] if isinstance(obj, dict) else super().getattr(obj, attribute)


def model_card(description: Mapping[str, Any]) -> str:
    """The Markdown for an export's `model.json`."""
    environment = _Environment(
        loader=jinja2.PackageLoader("msda_dist.serving", ""),
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(
        accuracy=_accuracy, code=_code, commas="{:,}".format, percent=_percent, span=span
    )
    training, preprocessing = description["training"], description["preprocessing"]
    verdict = description.get("verdict") or {}
    return environment.get_template("card.md.jinja").render(
        model=description,
        training=training,
        preprocessing=preprocessing,
        verdict=verdict,
        coverage=Coverage(**description[COVERAGE]) if COVERAGE in description else None,
        sites=_site_accuracies(training, verdict) if "sites" in training else {},
        pixel_steps=_pixel_steps(PixelRule(**upgrade_pixel_rule(preprocessing.get("pixels")))),
        status_words=STATUS_WORDS,
        beside_baseline=beside_baseline,
    )


def span(score: Mapping[str, float] | None) -> str:
    """A measured or estimated share, with its interval."""
    if not score:
        return "–"
    value = score["value"] if "value" in score else score["accuracy"]
    return f"{value:.0%} ({score['low']:.0%} to {score['high']:.0%})"


def beside_baseline(
    measured: Mapping[str, Any] | None, held_out: Mapping[str, Any] | None
) -> list[list[str]]:
    """A table's rows: the images, the classifier, its accuracy and its balanced accuracy."""
    rows = []
    for scores, kind in (measured, "labelled target"), (held_out, "held-out source"):
        if scores and (baseline := scores.get("baseline")):
            images = f"{scores['labelled']:,} {kind} images"
            model = span(scores["accuracy"]), span(scores["balanced_accuracy_interval"])
            constant = f"{baseline['accuracy']:.0%}", f"{baseline['balanced_accuracy']:.0%}"
            rows.append([images, "this model", *model])
            rows.append([images, f"always '{baseline['name']}'", *constant])
    return rows


def _percent(share: float | None, if_none: str) -> str:
    return if_none if share is None else f"{share:.1%}"


def _accuracy(verdict: Mapping[str, Any]) -> str:
    if measured := verdict["measured"]:
        return f"{span(measured['accuracy'])}, measured on {measured['labelled']:,} labels."
    if estimate := verdict["estimate"]:
        return f"About {span(estimate)}: an estimate, made without labels."
    return "Not measured."


def _site_accuracies(training: Mapping[str, Any], verdict: Mapping[str, Any]) -> dict[str, str]:
    cells = {name: _percent(share, "Unknown.") for name, share in training["sites"].items()}
    for name, site in verdict.get("sites", {}).items():
        cells[name] = f"{_accuracy(site)} Verdict: `{site['verdict']}`."
    for name, share in training["old_sites"].items():
        cells[name] = f"{share:.1%} of a source's held-out images."
    return cells


def _pixel_steps(rule: PixelRule) -> str:
    if rule.top_byte:
        return ""
    text = " Apply any colour profile."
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
    """A user's text as a Markdown code span that is safe in a table."""
    if not text.isprintable():
        text = json.dumps(text, ensure_ascii=False)
    text = text.replace("|", r"\|")
    if backticks := re.findall("`+", text):
        fence = max(backticks, key=len) + "`"
        return f"{fence} {text} {fence}"
    return f"`{text}`"
