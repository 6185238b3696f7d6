"""`method.name=zero_shot`: a run of the stage of that name, without any training."""

from msda_dist.methods.source_only import SourceOnly


class ZeroShot(SourceOnly):
    """The class whose prompts are nearest to the image. It learns from no image."""

    name = "zero_shot"
    display_name = "Zero-shot"
    paper = (
        "Radford et al., Learning Transferable Visual Models From Natural Language Supervision, "
        "ICML 2021"
    )
