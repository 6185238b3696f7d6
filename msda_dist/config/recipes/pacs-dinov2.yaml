# PACS on a frozen DINOv2, which is not the papers' backbone. Each image passes through it once, and
# every later run takes seconds. These values were developed on sketch and art_painting.
#   msda train pacs-dinov2 data.root=SHARDS data.target=sketch method.name=cmsda_plus
data:
  root: null
  image_size: 224
  fit: squash
  source_batch: 128
  target_batch: 128
method:
  name: cmsda_plus
model:
  backbone: facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056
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
