# PACS at the papers' scale. docs/benchmarks.md explains the marks and the scaling rule.
# Its batch is small, so give a run one GPU. `msda tune pacs` fills the others with runs.
#   msda train pacs data.root=SHARDS data.target=sketch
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
  name: sgd  # customary
  lr: 0.001  # ours
  momentum: 0.9  # customary
  nesterov: false  # customary
  weight_decay: 0.0005  # customary
  schedule: cosine  # customary
  warmup: 0  # customary
  rates:
    heads: 10  # customary
    discriminator: 10  # customary
train:
  epochs: 30  # ours
engine:
  precision: auto  # ours: fp32 is customary
run:
  benchmark: pacs
per_method:
  cmss:
    method:
      manager: microsoft/resnet-18@65a5785d9156231087c481e0c7dd33a5ff6f7e3e  # paper
      adversarial_weight: 1  # paper
      score_bound: 1  # ours
  cmsda:
    method:
      alpha: 0.4  # paper
      temperature: 0.1  # paper
      threshold: 0.95  # paper
      contrastive_weight: 0.1  # ours
      consistency_weight: 1  # ours
