"""The upper bound: what labelling the target would buy."""

from msda_dist.methods.source_only import SourceOnly


class Oracle(SourceOnly):
    """Cross-entropy on the labelled target, scored on target images that it never saw."""

    name = "oracle"
    display_name = "Oracle"
    paper = "The usual upper bound; it trains on target labels"
    trains_on_target_labels = True
