"""The `model` section of the config."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from msda_dist.settings import Added, PathOrUrl, Settings, Switch, Weights

_PROMPTS = ("a photo of a {}.", "a picture of a {}.", "a drawing of a {}.", "{}")


class ModelSettings(Settings):
    backbone: str = Field(default="microsoft/resnet-18", min_length=1)
    """A timm, torchvision or Hugging Face name, the folder of a SigLIP or CLIP model, `digits_cnn`
    or `small_cnn`."""
    pretrained: Weights | None = None
    """`true`, `false`, a weights file, or the folder of a run or an export. Default: `true`, but
    `false` for our own two networks."""
    norm: Literal["auto", "local", "sync", "ghost", "frozen"] = "auto"
    """BatchNorm statistics: `ghost` over `model.ghost_groups` fixed groups of the global batch,
    `sync` over all of it, `local` to each rank, or `frozen`. `auto`: `ghost` where the batches suit
    the groups, and otherwise `sync`."""
    ghost_groups: PositiveInt = 8
    """Under `model.norm=ghost`, the number of groups. Every rank count that divides it gives the
    same result."""
    trainable_blocks: NonNegativeInt | None = None
    """Train only this many of the backbone's last blocks; a ResNet-18 has 9. Default: all."""
    frozen: Switch = None
    """`true`: compute the backbone's features once, and train a small adapter on them."""
    lora: Annotated[NonNegativeInt, Added(before=0)] = 0
    """Train a transformer through LoRA of this rank, such as 8. The stored model has it merged."""
    text_head: Annotated[bool, Added(before=False)] = False
    """With a SigLIP or CLIP backbone, start the classifier from the classes' names."""
    prompts: Annotated[tuple[str, ...], Field(min_length=1), Added(before=_PROMPTS)] = _PROMPTS
    """For the text head: a template or a list of them, with `{}` for a class's name."""
    descriptions: Annotated[PathOrUrl | None, Added(before=None)] = None
    """A YAML file with lines `class: text`. Each text takes the place of its class's prompts."""

    @field_validator("prompts", mode="before")
    @classmethod
    def _templates(cls, value: Any) -> Any:
        """A template may have commas, so they do not make a list."""
        templates = [value] if isinstance(value, str) else value
        if isinstance(templates, list | tuple) and not all("{}" in str(t) for t in templates):
            raise ValueError("each template needs {} where the class's name goes.")
        return templates
