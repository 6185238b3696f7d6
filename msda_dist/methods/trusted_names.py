"""`method.name=trusted_names`: training with CMSDA+, and then the stage of that name."""

from msda_dist.methods.cmsda_plus import CmsdaPlus


class TrustedNames(CmsdaPlus):
    """Names, sources and the unlabelled target. The sources' labels say how far to trust names."""

    name = "trusted_names"
    display_name = "Trusted names"
    paper = "Ours"
