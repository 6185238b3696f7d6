# The search for a short PACS recipe, on one target and at a smaller size.
layout: settings
common: pacs data.target=art_painting data.image_size=96 train.steps=400 optim.warmup=0.05 run.snapshots=0
runs:
  source_only-adamw-1e-4: method.name=source_only optim.name=adamw optim.lr=0.0001
  source_only-sgd-4e-3: method.name=source_only optim.lr=0.004
  source_only-sgd-1e-3: method.name=source_only optim.lr=0.001
  dann-adamw-1e-4: method.name=dann optim.name=adamw optim.lr=0.0001
  cmss-adamw-1e-4: method.name=cmss optim.name=adamw optim.lr=0.0001 method.manager_image_size=48
  dann-adamw-1e-4-lambda-0.3: method.name=dann optim.name=adamw optim.lr=0.0001 method.adversarial_weight=0.3
  cmss-adamw-1e-4-lambda-0.3: method.name=cmss optim.name=adamw optim.lr=0.0001 method.manager_image_size=48 method.adversarial_weight=0.3
  cmsda-adamw-1e-4: method.name=cmsda optim.name=adamw optim.lr=0.0001
  cmsda-adamw-1e-4-threshold-0.8: method.name=cmsda optim.name=adamw optim.lr=0.0001 method.threshold=0.8
  source_only-adamw-3e-5: method.name=source_only optim.name=adamw optim.lr=0.00003
  source_only-adamw-3e-4: method.name=source_only optim.name=adamw optim.lr=0.0003
  dann-adamw-1e-4-strong: method.name=dann optim.name=adamw optim.lr=0.0001 method.views=strong
  cmss-adamw-1e-4-strong: method.name=cmss optim.name=adamw optim.lr=0.0001 method.manager_image_size=48 method.views=strong
  dann-adamw-1e-4-shared: method.name=dann optim.name=adamw optim.lr=0.0001 method.passes=shared
  cmss-adamw-1e-4-shared: method.name=cmss optim.name=adamw optim.lr=0.0001 method.manager_image_size=48 method.passes=shared
  dann-adamw-3e-4: method.name=dann optim.name=adamw optim.lr=0.0003
  cmss-adamw-3e-4: method.name=cmss optim.name=adamw optim.lr=0.0003 method.manager_image_size=48
  cmsda-adamw-3e-4-threshold-0.8: method.name=cmsda optim.name=adamw optim.lr=0.0003 method.threshold=0.8
  cmsda-adamw-3e-4: method.name=cmsda optim.name=adamw optim.lr=0.0003
  dann-adamw-1e-4-discriminator-1: method.name=dann optim.name=adamw optim.lr=0.0001 optim.rates.discriminator=1
  cmss-adamw-1e-4-manager-0.1: method.name=cmss optim.name=adamw optim.lr=0.0001 method.manager_image_size=48 optim.rates.manager=0.1
  dann-adamw-1e-4-narrow: method.name=dann optim.name=adamw optim.lr=0.0001 method.discriminator_width=256
  cmss-adamw-1e-4-manager-96px: method.name=cmss optim.name=adamw optim.lr=0.0001
  dann-adamw-3e-4-800: method.name=dann optim.name=adamw optim.lr=0.0003 train.steps=800
  cmss-adamw-3e-4-800: method.name=cmss optim.name=adamw optim.lr=0.0003 method.manager_image_size=48 train.steps=800
  dann-adamw-3e-4-weaker: method.name=dann optim.name=adamw optim.lr=0.0003 method.adversarial_weight=0.3
  cmss-adamw-3e-4-unbounded: method.name=cmss optim.name=adamw optim.lr=0.0003 method.manager_image_size=48 method.score_bound=null
  source_only-sgd-1e-3-30-epochs: method.name=source_only optim.lr=0.001 train.steps=4560
  source_only-adamw-3e-4-30-epochs: method.name=source_only optim.name=adamw optim.lr=0.0003 train.steps=4560
  dann-adamw-3e-4-lambda-0.1: method.name=dann optim.name=adamw optim.lr=0.0003 method.adversarial_weight=0.1
  cmss-adamw-3e-4-lambda-0.1: method.name=cmss optim.name=adamw optim.lr=0.0003 method.manager_image_size=48 method.adversarial_weight=0.1
  source_only-sgd-1e-3-no-warm-up: method.name=source_only optim.lr=0.001 optim.warmup=0
  source_only-sgd-2e-3: method.name=source_only optim.lr=0.002
  source_only-sgd-2e-3-no-warm-up: method.name=source_only optim.lr=0.002 optim.warmup=0
  source_only-sgd-4e-3-heads-1: method.name=source_only optim.lr=0.004 optim.rates.heads=1
  source_only-sgd-4e-3-heads-1-30-epochs: method.name=source_only optim.lr=0.004 optim.rates.heads=1 train.steps=4560
