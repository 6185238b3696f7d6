data:
  root: null
  image_size: 32
  fit: squash
  source_batch: 64
  target_batch: 64
augment:
  flip: false
model:
  backbone: small_cnn
optim:
  lr: 0.05
train:
  steps: 800
run:
  log_every: 20
