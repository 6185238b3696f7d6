# DomainNet on a frozen SigLIP, which is not the papers' backbone. It has not been run on DomainNet.
# The ranks share the features, and every other target and method finds them in the cache.
#   torchrun --nproc_per_node=8 -m msda_dist.train domainnet-siglip data.root=SHARDS data.target=clipart
data:
  root: null
  protocol: split
  validation: 0
  image_size: 224
  fit: squash
  source_batch: 512
  target_batch: 256
method:
  name: trusted_names
model:
  backbone: google/siglip-base-patch16-224@7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed
  frozen: true
optim:
  name: adamw
  lr: 0.001
  weight_decay: 0.05
train:
  steps: 1500
per_method:
  dann: &narrow
    method: {discriminator_width: 256}
  cmss: *narrow
  iwan: *narrow
  cdan: *narrow
  mdan: *narrow
  darn: *narrow
  mdmn: *narrow
  dctn: *narrow
