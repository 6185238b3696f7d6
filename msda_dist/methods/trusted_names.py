"""Our method for a frozen vision-language model.

`refitting` makes its classifier from the names, the sources and the unlabelled target. Where the
classes neither form clusters nor are known by their names, it keeps what CMSDA+ has learnt.
"""

from msda_dist.methods.cmsda_plus import CmsdaPlus


class TrustedNames(CmsdaPlus):
    """Names, sources and the unlabelled target. The sources' labels say how far to trust names."""

    name = "trusted_names"
    display_name = "Trusted names"
    paper = "Ours"
    needs_names_ = True
    refit_ = "auto"
