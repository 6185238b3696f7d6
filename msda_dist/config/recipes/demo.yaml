# Three labelled domains of handwritten digits and a fourth to adapt to. It needs no download.
data:
  root: builtin:demo
  target: fabric
  image_size: 16
  source_batch: 48
  target_batch: 48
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
  cmsda:
    method:
      threshold: 0.9
  dann: &narrow
    method:
      discriminator_width: 128
  cmss: *narrow
  iwan: *narrow
  mdan: *narrow
  darn: *narrow
  mdmn: *narrow
  dctn: *narrow
