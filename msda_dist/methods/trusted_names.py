"""Our method for a frozen vision-language model. Its work is all in `refitting`."""

from msda_dist.methods.zero_shot import ZeroShot


class TrustedNames(ZeroShot):
    """Names, sources and the unlabelled target. The sources' labels say how far to trust names."""

    name = "trusted_names"
    display_name = "Trusted names"
    paper = "Ours"
    refit_ = "auto"
