# miniDomainNet at the papers' scale. docs/benchmarks.md explains the marks and the scaling rule.
#   torchrun --nproc_per_node=8 -m msda_dist.train minidomainnet data.root=SHARDS data.target=clipart
data:
  root: null
  protocol: split  # customary
  image_size: 96  # customary
  fit: squash  # customary
  source_batch: 768  # ours: four times the customary
  target_batch: 256  # ours
  sampling: equal  # customary
  validation: 0  # customary
augment:
  shift: 0.0625  # ours: the customary crop from 1.125 times the size moves as far
model:
  backbone: microsoft/resnet-18@65a5785d9156231087c481e0c7dd33a5ff6f7e3e  # customary
  norm: ghost  # ours
  ghost_groups: 8  # ours
optim:
  name: sgd  # customary
  lr: 0.02  # ours: the customary 0.005 at 192 + 64, scaled with the batch
  momentum: 0.9  # customary
  nesterov: false  # customary
  weight_decay: 0.0005  # customary
  schedule: cosine  # customary
  warmup: 0.05  # ours: for the larger batch
train:
  epochs: 60  # customary
engine:
  precision: auto  # ours: fp32 is customary
run:
  benchmark: minidomainnet
per_method:
  cmss:
    method:
      manager: microsoft/resnet-18@65a5785d9156231087c481e0c7dd33a5ff6f7e3e  # ours
      adversarial_weight: 1  # paper
      score_bound: 1  # ours
  cmsda:
    method:
      alpha: 0.4  # paper
      temperature: 0.1  # paper
      threshold: 0.95  # paper
      contrastive_weight: 0.1  # ours
      consistency_weight: 1  # ours
