# Any data on a frozen SigLIP, with the classes' names. Each image passes through it once.
#   msda train frozen-siglip data.root=SHARDS data.target=sketch
data:
  root: null
  image_size: 224
  fit: squash
  source_batch: 128
  target_batch: 128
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
  steps: 600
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
