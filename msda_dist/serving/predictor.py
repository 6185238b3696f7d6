"""From images to answers, for `msda predict`, the Python API, `msda eval` and MLflow alike."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, partial
from typing import Any

import numpy as np
from torch import Tensor

from msda_dist.data.loading.subsets import Subset
from msda_dist.data.oddities import Oddity
from msda_dist.devices import exact_fp32
from msda_dist.engine.inference import Inference, infer
from msda_dist.engine.outputs import plain_features
from msda_dist.errors import InputError
from msda_dist.models.backbone import main_backbone
from msda_dist.models.onednn import fastest_linear_layers
from msda_dist.progress import ProgressBar
from msda_dist.runs.snapshots import Arrays
from msda_dist.serving.familiarity import Familiarity
from msda_dist.serving.loading import LoadedModel, coverage_of, statistics_of
from msda_dist.serving.reading import ReadImage, in_batches


class Status(StrEnum):
    OK = "ok"
    UNKNOWN = "unknown"
    ABSTAINED = "abstained"
    ERROR = "error"


@dataclass(frozen=True)
class Decisions:
    """Each array has a row for each image. The numbers of an unreadable image mean nothing."""

    status: np.ndarray
    """The values of `Status`."""
    class_names: np.ndarray
    """The answer, which is "" unless the status is `OK`."""
    top_labels: np.ndarray
    """[images, top_k]: the likeliest classes in order, whatever the status."""
    top_confidences: np.ndarray
    """[images, top_k]"""
    familiarity: np.ndarray | None
    """None if the model has no statistics."""
    errors: np.ndarray
    """Why the image could not be read, or ""."""

    def status_texts(self) -> list[str]:
        """The `status` column, in which an error has its reason."""
        pairs = zip(self.status.tolist(), self.errors, strict=True)
        return [f"{status}: {error}" if error else status for status, error in pairs]


@dataclass(frozen=True)
class Predictor:
    """A model, with the thresholds that decide between a class, unknown and abstaining."""

    model: LoadedModel
    known_kept: float | None = None
    """The share of known images that keep their class. With None, no image is unknown."""
    abstain_below: float = 0
    top_k: int = 1
    max_error: float | None = None
    max_review: float | None = None
    """With either of these, the model's coverage sets the confidence below which it abstains."""
    with_probabilities: bool = False

    def __post_init__(self) -> None:
        for share in self.abstain_below, self.max_error, self.max_review:
            if share is not None and not 0 <= share <= 1:
                raise InputError(f"{share} is not a share. Give one from 0 to 1, such as 0.05.")
        if self.reviewed_percent is not None and self.abstain_below:
            raise InputError(
                "Give either a confidence to abstain below, or an error or a workload."
            )
        if self.known_kept is None:
            return
        if not 0 < self.known_kept < 1:
            raise InputError(
                f"The share of known images to keep is {self.known_kept}. Give one between 0 and "
                "1, such as 0.95."
            )
        statistics_of(self.model)

    @cached_property
    def reviewed_percent(self) -> int | None:
        """The share of the target on which it should abstain, if an error or a workload is set."""
        if self.max_error is None and self.max_review is None:
            return None
        return coverage_of(self.model).percent_for(self.max_error, self.max_review)

    @property
    def threshold(self) -> float:
        if self.reviewed_percent is None:
            return self.abstain_below
        return coverage_of(self.model).points[self.reviewed_percent].threshold

    @property
    def may_withhold(self) -> bool:
        """Whether an image that was read can end without a class."""
        return bool(self.abstain_below or self.known_kept) or self.reviewed_percent is not None

    def predict(self, images: Iterable[ReadImage]) -> Iterator[tuple[Decisions, Arrays]]:
        """Yield each batch's decisions, and its `names`, `features` and any `probabilities`."""
        also = ("features", "probabilities") if self.with_probabilities else ("features",)
        for rows in over_images(self.model, images, partial(self._outputs, also=also)):
            yield self._decide(rows, rows["errors"]), rows

    def predict_in_shards(
        self, inference: Inference, subset: Subset, track: ProgressBar
    ) -> tuple[Decisions, Arrays]:
        """The decisions for a whole subset, with its images' `ids` and `labels`."""
        rows = inference.over(subset, self._outputs, track)
        return self._decide(rows, np.full(len(subset), "")), rows

    def _decide(self, rows: Arrays, errors: np.ndarray) -> Decisions:
        top_labels, top_confidences = rows["top_labels"], rows["top_confidences"]
        familiarity = rows.get("familiarity")
        rules = {Status.ERROR: errors != ""}  # The first that holds gives the status.
        if self.known_kept is not None:
            rules[Status.UNKNOWN] = rows["familiarity"] < 1 - self.known_kept
        rules[Status.ABSTAINED] = top_confidences[:, 0] < self.threshold
        status = np.select(list(rules.values()), list(rules), Status.OK)
        names = np.array([self.model.classes[label] for label in top_labels[:, 0]], object)
        names[status != Status.OK] = ""
        return Decisions(status, names, top_labels, top_confidences, familiarity, errors)

    def _outputs(self, images: Tensor, also: tuple[str, ...] = ()) -> dict[str, Tensor]:
        """All that a decision needs, in a few numbers for each image however many the classes."""
        outputs = model_outputs(self.model, images)
        order = outputs["logits"].argsort(dim=1, descending=True, stable=True)
        top_labels = order[:, : self.top_k].clone()  # A view would keep all of `order` alive.
        return {
            "top_labels": top_labels,
            "top_confidences": outputs["probabilities"].gather(1, top_labels),
            **{name: outputs[name] for name in ("familiarity", *also) if name in outputs},
        }


def over_images(
    model: LoadedModel, images: Iterable[ReadImage], outputs: Callable[[Tensor], dict[str, Tensor]]
) -> Iterator[Arrays]:
    """Yield each batch's `outputs`, with the images' `names`, `errors` and `oddities`."""
    for rows in infer(outputs, in_batches(images), model.device):
        if model.scorer and model.description.fit == "pad":  # Padding hides that an image is blank.
            rows["familiarity"][[Oddity.FLAT in oddities for oddities in rows["oddities"]]] = 0
        yield rows


@exact_fp32()
def model_outputs(model: LoadedModel, images: Tensor) -> dict[str, Tensor]:
    with fastest_linear_layers(images):
        return network_outputs(model.network, model.scorer, images)


def network_outputs(network: Any, scorer: Familiarity | None, images: Tensor) -> dict[str, Tensor]:
    """The `logits`, `probabilities`, `features` and any `scorer`'s outputs.

    `images` is [rows, 3, height, width], in [0, 1].
    """
    inputs = main_backbone(network).inputs_from(images)
    logits, features = network.predict(inputs)
    outputs = {"logits": logits, "probabilities": logits.softmax(1), "features": features}
    if scorer:
        outputs |= scorer(images, plain_features(network, inputs, features))
    return outputs
