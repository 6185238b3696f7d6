# What gathered negatives are worth with 345 classes, on the synthetic images of benchmarks.glyphs.
# As in the CMSDA paper's analysis, no run has the loss on the target. The optimiser and the length
# come from one trial without the contrastive loss, on another seed.
layout: seeds
common: >-
  domainnet data.protocol=whole data.target=painted data.image_size=16 augment.flip=false
  model.backbone=small_cnn model.norm=sync optim.name=adamw optim.lr=0.01 optim.weight_decay=0.05
  train.steps=600 method.name=cmsda method.consistency_weight=0
  run.snapshots=1 run.snapshot_images=3000 run.statistics=false
rows:
  none: no contrastive loss
  one-rank: negatives from one rank of eight
  gathered: gathered negatives
runs:
  none-seed-0: method.contrastive_weight=0 train.seed=0
  one-rank-seed-0: method.contrastive_groups=8 train.seed=0
  gathered-seed-0: method.contrastive_groups=1 train.seed=0
  none-seed-1: method.contrastive_weight=0 train.seed=1
  one-rank-seed-1: method.contrastive_groups=8 train.seed=1
  gathered-seed-1: method.contrastive_groups=1 train.seed=1
  none-seed-2: method.contrastive_weight=0 train.seed=2
  one-rank-seed-2: method.contrastive_groups=8 train.seed=2
  gathered-seed-2: method.contrastive_groups=1 train.seed=2
  none-seed-3: method.contrastive_weight=0 train.seed=3
  one-rank-seed-3: method.contrastive_groups=8 train.seed=3
  gathered-seed-3: method.contrastive_groups=1 train.seed=3
  none-seed-4: method.contrastive_weight=0 train.seed=4
  one-rank-seed-4: method.contrastive_groups=8 train.seed=4
  gathered-seed-4: method.contrastive_groups=1 train.seed=4
