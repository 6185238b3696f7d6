"""A candidate's confidence, and the chance that it is right, from held-out labels alone."""

from dataclasses import replace

import numpy as np

from msda_dist.adapt.candidates import Candidate, Candidates
from msda_dist.adapt.folder import SOURCE_ONLY_RUN
from msda_dist.adapt.witnesses import Witnesses
from msda_dist.config.schema import Config
from msda_dist.stages.calibration import Calibration
from msda_dist.stages.linear_probe import Plain


def calibrated(candidate: Candidate, config: Config, witnesses: Witnesses) -> Candidate:
    """Calibrated on the sources' held-out images, and then made as unsure as a new site asks."""
    fitted = candidate.then(config.stages.build(Calibration.name))
    if fitted.model is candidate.model:
        return candidate
    scale = fitted.model.logit_scale * witnesses.caution
    return replace(fitted, model=replace(fitted.model, logit_scale=scale))


def chances_of_being_right(name: str, candidates: Candidates, witnesses: Witnesses) -> np.ndarray:
    """For each of `candidates.probe_rows`.

    A model that has learnt from its own guesses is too sure of them. So its logits are averaged
    with those of the model that it began as, which has never seen the target.
    """
    candidate, rows = candidates.named(name), candidates.probe_rows
    before_adapting = candidates.named(Plain.name if candidate.model.head else SOURCE_ONLY_RUN)
    logits = [
        calibrated(each, candidates.config, witnesses).model.outputs(candidates.probe_images).logits
        for each in (candidate, before_adapting)
    ]
    return witnesses.chances(np.mean(logits, 0), candidate.predictions[rows], rows)
