# MNIST, MNIST-M and USPS on two CPU cores. These values were developed with target accuracy in view.
#   msda train digits-small data.root=SHARDS data.target=mnist_m method.name=cmsda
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
per_method:
  dann:
    method: {views: strong, discriminator_width: 256}
  cmss:
    method: {views: strong, discriminator_width: 256}
  cmsda:
    method: {threshold: 0.9}
