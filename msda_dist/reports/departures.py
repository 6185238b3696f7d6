"""How a finished run on a benchmark differs from a paper's runs, going by its folder alone."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from msda_dist.config.papers import stated_in
from msda_dist.data.sources.descriptions import Benchmark, benchmarks
from msda_dist.methods import registry
from msda_dist.runs.reader import RunReader
from msda_dist.settings import Values, added
from msda_dist.storage.upgrades.results import shards_of
from msda_dist.studies.folder import as_typed

_COUNT_TOLERANCE = 0.01
"""Copies in circulation lack a few damaged images. Such a copy still counts as the whole data."""
_MAX_HELD_OUT = 0.1
"""The share of each source that PACS's official lists hold out for validation."""
_PARTIAL_TRAINING = "model.trainable_blocks", "model.frozen", "model.lora"
_MAIN_SETTINGS = (
    *("data.image_size", "data.source_batch", "data.target_batch", "data.sampling"),
    *("data.validation", "model.backbone", "model.norm", "optim.name", "optim.lr"),
    *("optim.weight_decay", "optim.warmup", "optim.schedule", "train.steps"),
    "train.final_statistics",
)


class Departure(NamedTuple):
    setting: str
    in_paper: str
    measured_with: str


class _CopyFault(NamedTuple):
    text: str
    is_slight: bool


def benchmark_of(run: RunReader) -> Benchmark | None:
    """The benchmark that `run.benchmark` names, or else the one with exactly the run's domains.

    A benchmark's recipe sets that key even when it is used on other data, so the domains must fit.
    """
    target, sources = run.settings["data.target"], set(run.settings["data.sources"] or ())
    named = benchmarks().get(run.settings.get("run.benchmark") or "")
    if named and target in named.domains and (not sources or sources & named.domains.keys()):
        return named
    return next((b for b in benchmarks().values() if {target, *sources} == set(b.domains)), None)


def why_not_comparable(
    run: RunReader, benchmark: Benchmark, backbone: str, image_size: int
) -> Iterator[str]:
    """Yield each way in which the run is not of the papers' size, to follow "ran with"."""
    settings = run.settings
    if _architecture(settings["model.backbone"]) != backbone:
        yield f"the backbone {_text(settings['model.backbone'])} in place of {backbone}"
    for key in _PARTIAL_TRAINING:
        if not _is_same(key, settings.get(key), None):
            yield f"{key}={_text(settings[key])} in place of a backbone that is trained whole"
    if settings["data.image_size"] not in (image_size, [image_size, image_size]):
        yield f"images of {_text(settings['data.image_size'])} px in place of {image_size}"
    elif (stored := shards_of(run.result)["stored_size"] or image_size) < image_size:
        yield f"images that were stored at {stored} px and enlarged to {image_size}"
    if set(settings["data.sources"] or ()) != set(_usual_sources(run, benchmark)):
        yield "another set of sources"
    if settings["data.validation"] > _MAX_HELD_OUT:
        yield f"{settings['data.validation']:.0%} of the sources held out"
    if not all(fault.is_slight for fault in _faults_of_the_copy(run, benchmark)):
        yield "other images than the official ones"


def stated_departures(run: RunReader, paper: str, benchmark: Benchmark) -> Iterator[Departure]:
    """Yield each setting that `paper` states, and in which the run differs."""
    settings = _settings(run)
    for key, stated in stated_in(paper, benchmark.name, settings["method.name"]).items():
        if not _is_same(key, settings.get(key), stated):
            yield Departure(key, _text(stated), _text(settings.get(key)))


def protocol_departures(run: RunReader, benchmark: Benchmark) -> Iterator[Departure]:
    """Yield each way in which the run's data and labels are not the benchmark's usual ones."""
    settings, result = run.settings, run.result
    sources, usual = sorted(settings["data.sources"] or ()), _usual_sources(run, benchmark)
    if sources != usual:
        yield Departure("data.sources", ", ".join(usual), ", ".join(sources) or "none")
    if settings["data.protocol"] not in (None, benchmark.protocol):
        yield Departure("data.protocol", benchmark.protocol, settings["data.protocol"])
    for fault in _faults_of_the_copy(run, benchmark):
        yield Departure("images", "the official copy", fault.text)
    if count := result.get("target_labels"):
        yield Departure("target labels", "none", f"{count:,} in training")
    if result["oracle"] and result["method"] != "oracle":
        yield Departure("target labels", "none", "all in training")
    usual_start = settings["model.backbone"] != "digits_cnn"
    if settings["model.pretrained"] not in (None, usual_start):
        start = "ImageNet's weights" if usual_start else "random weights"
        yield Departure("model.pretrained", start, _text(settings["model.pretrained"]))
    if refit := result.get("refit"):
        yield Departure("train.refit", "none", refit)
    if stages := settings.get("train.stages"):
        yield Departure("train.stages", "none", ", ".join(stages))


def unstated_settings(run: RunReader, paper: str, benchmark: Benchmark) -> dict[str, str]:
    """The run's main settings that `paper` leaves open, with the options of the paper's method."""
    settings = _settings(run)
    stated = stated_in(paper, benchmark.name, settings["method.name"])
    keys = [key for key in _MAIN_SETTINGS if key in settings]
    if settings["method.name"] == paper:
        keys += [key for key in settings if key.startswith("method.") and key != "method.name"]
    return {key: _text(settings[key]) for key in keys if key not in stated}


def _settings(run: RunReader) -> Values:
    """The run's settings, with the values in effect where a key is absent or means "default"."""
    method = registry().get(run.settings["method.name"])
    settings = (added(method.Options, "method.") if method else {}) | run.settings
    settings["train.steps"] = run.result["steps"]
    if "method.manager" in settings:
        settings["method.manager"] = settings["method.manager"] or settings["model.backbone"]
    return settings


def _usual_sources(run: RunReader, benchmark: Benchmark) -> list[str]:
    return sorted(benchmark.domains.keys() - {run.settings["data.target"]})


def _faults_of_the_copy(run: RunReader, benchmark: Benchmark) -> Iterator[_CopyFault]:
    shards = shards_of(run.result)
    for domain, description in benchmark.domains.items():
        counts = shards["counts"].get(domain, {})
        if domain == run.settings["data.target"]:
            counts = _scored_count(run, benchmark) | counts
        for split, official in description.counts.items():
            if (found := counts.get(split, official)) != official:
                images = "images" if split == "all" else f"{split} images"
                text = f"{domain} has {found:,} {images}, and should have {official:,}"
                yield _CopyFault(text, abs(found - official) <= _COUNT_TOLERANCE * official)
    if shards["wrong_classes"]:
        yield _CopyFault(f"the classes are not the official {benchmark.class_count}", False)


def _scored_count(run: RunReader, benchmark: Benchmark) -> dict[str, int]:
    """The target's size by its scored images, for shards whose record lacks that split."""
    if run.result["oracle"]:
        return {}
    count = run.result["target"]["count"]
    if benchmark.protocol == "whole":  # Images whose labels were trained on are not scored.
        return {"all": count + run.result.get("target_labels", 0)}
    return {"test": count}


def _is_same(key: str, value: Any, stated: Any) -> bool:
    if key in ("model.frozen", "model.lora"):  # Null, false and 0 all mean off.
        return (value or None) == (stated or None)
    return _text(value) == _text(stated)


def _text(value: Any) -> str:
    """A value as typed, without the revision of a backbone's weights."""
    return re.sub("@[0-9a-f]{40}$", "", as_typed(value))


def _architecture(backbone: str) -> str:
    """`resnet18`, from `microsoft/resnet-18@65a5`, `resnet18.tv_in1k` or `torchvision/resnet18`."""
    return re.split("[@.]", backbone.rpartition("/")[2])[0].replace("-", "")
