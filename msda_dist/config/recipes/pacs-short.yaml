# PACS at the CMSS paper's size, in few steps. Our values were chosen with art_painting's accuracy
# in view, and the other targets take them as they are. docs/benchmarks.md explains the marks.
#   msda train pacs-short data.root=SHARDS data.target=sketch method.name=cmss
data:
  root: null
  protocol: whole  # customary
  image_size: 224  # customary
  fit: squash  # customary
  source_batch: 32  # paper (CMSS)
  target_batch: 32  # ours
  sampling: equal  # customary
  validation: 0  # customary
augment:
  shift: 0.0625  # ours: the customary crop from 1.125 times the size moves as far
model:
  backbone: microsoft/resnet-18@65a5785d9156231087c481e0c7dd33a5ff6f7e3e  # paper (CMSS)
  norm: sync  # ours
optim:
  name: adamw  # ours: SGD is customary, and needs more steps
  lr: 0.0003  # ours
  weight_decay: 0.0005  # customary
  schedule: cosine  # customary
  warmup: 0.05  # ours
  rates:
    heads: 10  # customary
    discriminator: 10  # customary
train:
  steps: 600  # ours
engine:
  precision: auto  # ours: fp32 is customary
run:
  benchmark: pacs
per_method:
  cmss:
    method:
      manager: microsoft/resnet-18@65a5785d9156231087c481e0c7dd33a5ff6f7e3e  # paper
      manager_image_size: 64  # ours
      adversarial_weight: 1  # paper
      score_bound: 1  # ours
  cmsda:
    method:
      alpha: 0.4  # paper
      temperature: 0.1  # paper
      threshold: 0.8  # ours: the paper has 0.95, and a short run is seldom so sure
      contrastive_weight: 0.1  # ours
      consistency_weight: 1  # ours
  dael: &less_sure
    method:
      threshold: 0.8  # ours: as CMSDA's
  fixmatch: *less_sure
