# Three labelled domains of handwritten digits and a fourth to adapt to. It needs no download.
data:
  root: builtin:demo
  target: fabric
  image_size: 16
  source_batch: 48
  target_batch: 48
  sampling: equal
augment:
  flip: false
  rounds: 1
  cutout: 0.2
method:
  name: cmsda
model:
  backbone: small_cnn
optim:
  lr: 0.03
train:
  steps: 400
run:
  log_every: 20
per_method:
  cmsda: &less_sure
    method:
      threshold: 0.9
  fixmatch: *less_sure
  dael: *less_sure
  dann: &adversarial
    method:
      discriminator_width: 128
      adversarial_weight: 0.3
  cmss: *adversarial
  iwan: *adversarial
  cdan: *adversarial
  mdan: &narrow
    method:
      discriminator_width: 128
  darn: *narrow
  mdmn: *narrow
  dctn: *narrow
