"""How far `--dry-run` is from a real step on this CPU, and from published speeds of GPUs.

python -m benchmarks.dry_run SHARDS_OF_PACS
"""

import sys
from dataclasses import replace

from torch.utils.flop_counter import FlopCounterMode

from benchmarks.micro_batches import peak_bytes
from msda_dist.cli.tables import print_table
from msda_dist.config.resolving import config_from_words
from msda_dist.job.building import build_learner
from msda_dist.job.dry_run.counting import count
from msda_dist.job.dry_run.gpu_model import gpu_called
from msda_dist.job.preparation import prepare
from tests.jobs import ALONE

GHOST = "model.norm=ghost", "model.ghost_groups=4"
STEPS = [
    ("method.name=source_only",),
    ("method.name=cmsda",),
    ("method.name=cmsda", "engine.precision=bf16"),
    ("method.name=cmsda", *GHOST, "engine.micro_batches=4"),
    ("method.name=cmss",),
    ("method.name=mcd",),
    ("method.name=dann", "model.backbone=vit_tiny_patch16_224"),
]
# Images a second in mixed precision, and the batch. The RTX 3090's are from timm's
# benchmark-train-amp-nhwc-pt112-cu113-rtx3090.csv, and the others from the ResNet50 v1.5 page of
# NVIDIA's DeepLearningExamples, whose batch is taken to be 256.
PUBLISHED = {
    ("resnet50", "A100"): (2470, 256),
    ("resnet50", "V100"): (1156, 256),
    ("resnet50", "RTX3090"): (1218, 512),
    ("resnet18", "RTX3090"): (3482, 512),
    ("resnet101", "RTX3090"): (748, 256),
    ("vit_small_patch16_224", "RTX3090"): (1058, 384),
    ("convnext_tiny", "RTX3090"): (819, 256),
    ("densenet121", "RTX3090"): (914, 256),
    ("efficientnet_b0", "RTX3090"): (1752, 512),
}


def counted_and_real(words):
    """The counts of a step, and the FLOPs and the peak bytes of the same step with real images."""
    prepared = prepare(config_from_words(words), ALONE)
    counts = count(prepared, prepared.config, 1)
    # A GPU has none of the CPU's own convolutions, which multiply less and hold more.
    numerics = replace(prepared.numerics, fast_convolutions=False)
    learner = build_learner(replace(prepared, numerics=numerics), ALONE)
    batch = learner.batch(0, learner.loader.load(0))
    with FlopCounterMode(display=False) as real:
        learner.learn(0, batch)
    return counts, real.get_total_flops(), peak_bytes(learner, batch)


if __name__ == "__main__":
    pacs = ["pacs", f"data.root={sys.argv[1]}", "data.target=sketch", "model.pretrained=false"]
    small = "data.image_size=96", "data.source_batch=48", "train.steps=10", "engine.device=cpu"
    steps = [["step", "GFLOP, counted", "real", "tensors in MB, counted", "real"]]
    for words in STEPS:
        counts, flops, peak = counted_and_real([*pacs, *small, "engine.precision=fp32", *words])
        operations = (f"{each / 1e9:.1f}" for each in (counts.step.flops, flops))
        sizes = (f"{each / 1e6:.0f}" for each in (counts.peak, peak))
        steps.append([f"`{' '.join(words)}`", *operations, *sizes])
    print_table(steps)
    speeds = [["network", "GPU", "estimated images/s", "published"]]
    for (network, name), (speed, batch) in PUBLISHED.items():
        words = "method.name=source_only", f"model.backbone={network}", f"data.source_batch={batch}"
        prepared, gpu = prepare(config_from_words([*pacs, *words]), ALONE), gpu_called(name)
        seconds = gpu.seconds(count(prepared, prepared.config, 1).step, gpu.half)
        speeds.append([f"`{network}`", name, f"{batch / seconds:,.0f}", f"{speed:,}"])
    print_table(speeds)
