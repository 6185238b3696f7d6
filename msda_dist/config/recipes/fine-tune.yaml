# All of a pretrained ResNet-18, on balanced classes and views that keep fine detail and colour.
# `msda adapt` starts from this, and adds the augmentation that its trials find harmless.
#   msda train fine-tune data.root=SHARDS data.target=new_site
data:
  root: null
  image_size: 64
  fit: squash
  source_batch: 32
  target_batch: 32
  sampling: classes
augment:
  flip: false
  operations: identity,brightness,contrast,sharpness,rotate,shear_x,translate_x,translate_y
  magnitudes:
    brightness: [0.6, 1.4]
    contrast: [0.6, 1.4]
    sharpness: [0.6, 1.4]
    rotate: [-10, 10]
    shear_x: [-0.1, 0.1]
    translate_x: [-0.1, 0.1]
    translate_y: [-0.1, 0.1]
  cutout: 0
method:
  name: source_only
model:
  backbone: microsoft/resnet-18@65a5785d9156231087c481e0c7dd33a5ff6f7e3e
  norm: sync
optim:
  name: adamw
  lr: 0.0005
  weight_decay: 0.05
  warmup: 0.05
  rates: {heads: 3}
train:
  steps: 600
per_method:
  source_only:
    method: {views: strong}
  cmsda_plus:
    method: {fourier: 0}
  # A short run is seldom 95% sure.
  cmsda: &less_sure
    method: {threshold: 0.8}
  dael: *less_sure
  fixmatch: *less_sure
