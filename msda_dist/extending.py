"""What a user's own method may import."""

from msda_dist.collectives import gather, global_sum
from msda_dist.data.augment.mix import Mixing
from msda_dist.data.batch import Batch, Needs
from msda_dist.losses.adversarial import gradient_penalty, reverse_gradient
from msda_dist.losses.groups import global_mean, group_means
from msda_dist.methods.base import (
    Method,
    MethodOptions,
    OneView,
    OneViewOptions,
    Outcome,
    Phase,
    Task,
)
from msda_dist.methods.cmsda import Cmsda, CmsdaOptions
from msda_dist.methods.cmsda_plus import CmsdaPlus, CmsdaPlusOptions
from msda_dist.methods.cmss import Cmss, CmssOptions
from msda_dist.methods.dann import Dann, DannOptions
from msda_dist.models.memory import Queue, value_of
from msda_dist.models.teacher import Teacher
from msda_dist.randomness import keyed_uniform

__all__ = [
    "Batch",
    "Cmsda",
    "CmsdaOptions",
    "CmsdaPlus",
    "CmsdaPlusOptions",
    "Cmss",
    "CmssOptions",
    "Dann",
    "DannOptions",
    "Method",
    "MethodOptions",
    "Mixing",
    "Needs",
    "OneView",
    "OneViewOptions",
    "Outcome",
    "Phase",
    "Queue",
    "Task",
    "Teacher",
    "gather",
    "global_mean",
    "global_sum",
    "gradient_penalty",
    "group_means",
    "keyed_uniform",
    "reverse_gradient",
    "value_of",
]
