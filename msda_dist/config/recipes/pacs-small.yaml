data:
  root: null
  image_size: 96
  fit: squash
  source_batch: 48
  target_batch: 32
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
