"""The `optim`, `train` and `engine` sections of the config."""

from typing import Annotated, Any, Literal

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    create_model,
)

from msda_dist.settings import Added, CommaSeparated, Fraction, PathOrUrl, Settings

Refit = Literal["auto", "plain", "centred", "mix_corrected", "self_trained"]


class Rates(Settings):
    """A user's own method may have further groups. Their rates are 1 unless they are set here."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, NonNegativeFloat] = Field(init=False)

    backbone: NonNegativeFloat = 1
    """The backbone's learning rate, as a multiple of `optim.lr`."""
    heads: NonNegativeFloat = 1
    """The same for the classifier and the projection."""
    discriminator: NonNegativeFloat = 1
    """The same for the discriminator."""
    manager: NonNegativeFloat = 1
    """The same for CMSS's manager."""


class OptimSettings(Settings):
    name: Literal["sgd", "adamw"] = "sgd"
    """`sgd` or `adamw`."""
    lr: PositiveFloat = 0.005
    """The peak learning rate."""
    rates: Rates = Rates()
    layer_decay: float | None = Field(default=None, gt=0, le=1)
    """Each block of the backbone learns at this share of the next one's rate, such as 0.75."""
    momentum: float = Field(default=0.9, ge=0, lt=1)
    """SGD's momentum, or AdamW's β1."""
    nesterov: bool = True
    """Nesterov momentum, for SGD."""
    weight_decay: NonNegativeFloat = 5e-4
    """Applied to every trained parameter."""
    warmup: Fraction = 0.05
    """The share of the run over which the rate rises to its peak."""
    schedule: Literal["cosine", "constant", "inverse"] = "cosine"
    """After the warm-up: `cosine` decay towards zero, `constant`, or DANN's `inverse` decay, which
    is (1 + 10 p)^−0.75."""
    clip: PositiveFloat | None = None
    """The largest norm of all gradients together."""


# `from` is a keyword of Python, so a class's body cannot declare it.
_FROM: dict[str, Any] = {
    "from": (
        Annotated[PathOrUrl | None, Added(before=None)],
        Field(
            default=None,
            description="`RUN` or `RUN@STEP`: [branch](runs.md#branch-from-a-checkpoint) from "
            "that checkpoint, with all its state. Keys that you leave out are that run's.",
        ),
    )
}


class TrainSettings(create_model("From", __base__=Settings, **_FROM)):  # type: ignore[misc]
    steps: PositiveInt | None = None
    """The length of the run. It overrides `train.epochs`."""
    epochs: PositiveFloat = 10
    """The length in passes over the sources; with `data.sampling=equal`, over the smallest."""
    seed: NonNegativeInt = 0
    """Decides the starting weights, the hold-out, the sample order and the augmentation."""
    final_statistics: Annotated[Literal["running", "target"], Added(before="running")] = "running"
    """What the final BatchNorm keeps: the `running` statistics of training, or those of the
    `target` alone, measured on up to 2,048 of its images after the last step."""
    refit: Annotated[Refit | None, Added(before=None)] = None
    """After the last step, fit the linear classifier again for the target: `plain`, `centred`,
    `mix_corrected`, `self_trained`, or `auto` to choose. It also learns any target labels."""
    stages: Annotated[tuple[str, ...], CommaSeparated, Added(before=())] = ()
    """Further [stages](stages.md) to run after that, such as `calibration`."""

    @property
    def parent(self) -> str | None:
        """The value of `train.from`."""
        return getattr(self, "from")


class EngineSettings(Settings):
    strategy: Literal["ddp", "deepspeed"] = "ddp"
    """`ddp` or `deepspeed`."""
    zero_stage: int = Field(default=2, ge=0, le=3)
    """DeepSpeed's ZeRO stage."""
    deepspeed_config: str | None = None
    """A DeepSpeed JSON file to merge with ours."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto`, `cpu` or `cuda`."""
    precision: Literal["auto", "fp32", "bf16", "fp16", "fp64"] = "auto"
    """`fp32`, `bf16`, `fp16`, or `fp64` for checks. `auto`: bf16 where the hardware has it, else
    fp16 on a GPU and fp32 on a CPU."""
    compile: Literal["auto"] | bool = "auto"
    """Whether to use `torch.compile`. `auto`: on a GPU, the network from 4,000 steps, and
    augmentation and ghost groups from 500."""
    compile_scope: Literal["auto", "blocks", "step"] = "auto"
    """Compile each kind of the backbone's `blocks` once, or the whole `step` as one graph. `auto`:
    `blocks` where most of them repeat, unless there are CUDA graphs."""
    compile_backend: Literal["inductor", "aot_eager"] = "inductor"
    """`inductor`, or `aot_eager` to trace quickly without generating code."""
    cuda_graphs: bool = False
    """On a GPU, replay the compiled step as CUDA graphs. `msda bench` says whether it pays."""
    activation_checkpointing: bool = False
    """Recompute the backbone's activations in the backward pass, to save memory."""
    micro_batches: PositiveInt = 1
    """Pass a rank's images through the backbone in this many pieces. It saves memory, takes one
    more forward pass, and gives the same result."""
    timeout: PositiveFloat = 600
    """Seconds to wait for another rank before ending the job."""
