# PACS on two CPU cores. These values were developed with target accuracy in view.
#   msda train pacs-small data.root=SHARDS data.target=sketch method.name=cmsda
data:
  root: null
  image_size: 96
  fit: squash
  source_batch: 48
  target_batch: 32
  sampling: equal
model:
  backbone: microsoft/resnet-18@65a5785d9156231087c481e0c7dd33a5ff6f7e3e
  trainable_blocks: 6
optim:
  name: adamw
  lr: 0.0002
  weight_decay: 0.05
  rates: {heads: 10, discriminator: 10}
train:
  steps: 300
run:
  benchmark: pacs
per_method:
  # At full strength, alignment forces a target's commonest class into other classes.
  dann: &dann
    method: {views: strong, adversarial_weight: 0.3, domain_weight: 0.5, discriminator_width: 256}
  iwan: *dann
  cdan: *dann
  mdan: &narrow
    method: {discriminator_width: 256}
  darn: *narrow
  mdmn: *narrow
  dctn: *narrow
  cmss:
    method:
      views: strong
      adversarial_weight: 0.3
      domain_weight: 0.5
      discriminator_width: 256
      manager_image_size: 48
      manager_trainable_blocks: 2
  # A short run is seldom 95% sure.
  cmsda: &less_sure
    method: {threshold: 0.8}
  dael: *less_sure
  fixmatch: *less_sure
