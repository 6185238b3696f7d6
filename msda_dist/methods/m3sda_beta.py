"""M³SDA-β: MCD's three phases, with a pair of heads for each source, and moments matched in A.

    A  everything minimises   mean_k (c_k + c′_k) + moment_weight · MD
    B  the heads minimise     mean_k (c_k + c′_k) − mean_k dis_k
    C  the backbone minimises mean_k dis_k, several times over

As in `m3sda`, all heads count equally in a prediction.
"""

from torch import Tensor

from msda_dist.data.batch import Batch, LabelledStream
from msda_dist.losses.classification import cross_entropies
from msda_dist.losses.groups import group_means, select_by_group
from msda_dist.losses.statistics import accuracy
from msda_dist.methods.base import Outcome, Task
from msda_dist.methods.m3sda import M3sda, M3sdaOptions, moment_loss
from msda_dist.methods.mcd import Mcd, McdOptions
from msda_dist.models.heads import ExpertsHead, Head


class M3sdaBetaOptions(McdOptions, M3sdaOptions):
    pass


class M3sdaBeta(Mcd):
    """Moment matching, with MCD on a pair of heads for each source."""

    name = "m3sda_beta"
    display_name = "M³SDA-β"
    paper = M3sda.paper
    Options = M3sdaBetaOptions
    needs_domain_ids = True
    options: M3sdaBetaOptions

    def _describe_head(self, task: Task) -> Head:
        return ExpertsHead(count=2 * len(task.domains))

    def loss(self, batch: Batch) -> Outcome:
        source = batch.source
        h_s, h_t = self.encode(source, batch.target)
        return Outcome(
            {
                "classification": self.on_sources(h_s, source),
                "moments": moment_loss(self, batch, h_s, h_t),
            },
            {"source_accuracy": accuracy(self.classify(h_s), source.labels)},
        )

    def on_sources(self, h_s: Tensor, source: LabelledStream) -> Tensor:
        pair = select_by_group(self.classifier.per_head(h_s).unflatten(1, (-1, 2)), source.domains)
        errors = 2 * cross_entropies(pair, source.labels)
        return group_means(errors, source.domains, len(self.domains)).mean()
