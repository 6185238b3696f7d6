"""The `stages.probe` section of the config, which all the linear probes share."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from msda_dist.settings import Added, Fraction, Settings

LARGE_SHIFT = 0.25
"""Two class priors are far apart if this share of the images would have to change class."""


class ProbeOptions(Settings):
    rows: Annotated[PositiveInt, Added(before=8000)] = 8000
    """A probe reads about this many source images at most, and as many target images."""
    rows_per_class: Annotated[NonNegativeInt, Added(before=60)] = 60
    """With many classes, it reads this many for each class instead."""
    weight_decay: Annotated[PositiveFloat, Added(before=1e-4)] = 1e-4
    """Of the logistic regression, on features of length 1 and a mean loss."""
    iterations: Annotated[PositiveInt, Added(before=40)] = 40
    """Of L-BFGS, for each fit."""
    folds: Annotated[int, Field(ge=2), Added(before=3)] = 3
    """For the cross-validation on the sources that gives the temperature and confusion matrix."""
    min_domain_rows: Annotated[PositiveInt, Added(before=20)] = 20
    """A source with fewer images is not centred, since its mean is too noisy."""
    neighbours: Annotated[PositiveInt, Added(before=8)] = 8
    """Two images are linked if each is among this many nearest neighbours of the other."""
    min_clustering: Annotated[NonNegativeFloat, Added(before=0.9)] = 0.9
    """`auto` self-trains if nearest neighbours reach this balanced accuracy within the sources."""
    min_bias: Annotated[Fraction, Added(before=0.03)] = 0.03
    """`auto` centres if label shift cannot explain this share of the target's predictions."""
    min_label_shift: Annotated[Fraction, Added(before=0.25)] = LARGE_SHIFT
    """`auto` considers label shift if the class shares have moved by this total variation."""
    rounds: Annotated[NonNegativeInt, Added(before=3)] = 3
    """Of self-training."""
    pseudo_label_share: Annotated[Fraction, Added(before=0.9)] = 0.9
    """Self-training keeps this share of each class's pseudo-labels, the most confident first."""
    label_weight: Annotated[PositiveFloat, Added(before=2)] = 2
    """The weight of all target labels together, where the sources together weigh 1."""
    min_zero_shot_skill: Annotated[NonNegativeFloat, Added(before=0.75)] = 0.75
    """Class names count as informative if they get this far from chance to the probe's accuracy."""

    def max_rows(self, classes: int) -> int:
        return max(self.rows, self.rows_per_class * classes)
