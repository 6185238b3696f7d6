# Digit-Five at the papers' scale. docs/benchmarks.md explains the marks and the scaling rule.
# Its batch is small, so give a run one GPU. `msda tune digit-five` fills the others with runs.
#   msda train digit-five data.root=SHARDS data.target=mnist_m
data:
  root: null
  protocol: split  # paper (CMSS)
  image_size: 32  # customary
  fit: squash  # customary
  source_batch: 256  # customary
  target_batch: 64  # customary
  sampling: equal  # customary
  validation: 0  # customary
augment:
  flip: false  # customary
  shift: 0  # customary
model:
  backbone: digits_cnn  # paper (CMSS)
  norm: sync  # ours
optim:
  name: sgd  # customary
  lr: 0.05  # customary
  momentum: 0.9  # customary
  nesterov: false  # customary
  weight_decay: 0.0005  # customary
  schedule: cosine  # customary
  warmup: 0  # customary
train:
  steps: 10440  # customary: 30 epochs of 348 steps, since Dassl repeats USPS three times
engine:
  precision: auto  # ours: fp32 is customary
run:
  benchmark: digit-five
per_method:
  cmss:
    method:
      manager: digits_cnn  # ours
      adversarial_weight: 1  # paper
      score_bound: 1  # ours
  cmsda:
    method:
      alpha: 0.4  # paper
      temperature: 0.1  # paper
      threshold: 0.95  # paper
      contrastive_weight: 0.1  # ours
      consistency_weight: 1  # ours
