# MNIST, MNIST-M and USPS on two CPU cores. These values were developed with target accuracy in view.
#   msda train digits-small data.root=SHARDS data.target=mnist_m method.name=cmsda
data:
  root: null
  image_size: 32
  fit: squash
  source_batch: 64
  target_batch: 64
  sampling: equal
augment:
  flip: false
model:
  backbone: small_cnn
  norm: sync  # Ghost groups of eight digits cost a point or two.
optim:
  lr: 0.05
train:
  steps: 800
run:
  log_every: 20
per_method:
  cmsda: &less_sure
    method: {threshold: 0.9}
  dael: *less_sure
  fixmatch:
    method: {views: strong, threshold: 0.9}
  dann: &adversarial
    method: {views: strong, discriminator_width: 256, adversarial_weight: 0.1}
  cmss: *adversarial
  iwan: *adversarial
  cdan: *adversarial
  mdan: &narrow
    method: {views: strong, discriminator_width: 256}
  darn: *narrow
  mdmn: *narrow
  dctn: *narrow
  mcd: &strong
    method: {views: strong}
  mme: *strong
  mcc: *strong
  wbn: *strong
  simpal: *strong
  shot: *strong
  m3sda: *strong
  m3sda_beta: *strong
  mfsan: *strong
  ltc_msda: *strong
