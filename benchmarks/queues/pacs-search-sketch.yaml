# The search on a second target, whose classes' shares are far from the sources'.
layout: settings
common: pacs-short data.target=sketch data.image_size=96 train.steps=400 run.snapshots=0
runs:
  source_only: method.name=source_only
  dann: method.name=dann method.adversarial_weight=1
  cmss: method.name=cmss method.adversarial_weight=1
  dann-lambda-0.1: method.name=dann method.adversarial_weight=0.1
  cmss-lambda-0.1: method.name=cmss method.adversarial_weight=0.1
  dann-lambda-0.01: method.name=dann method.adversarial_weight=0.01
  cmss-lambda-0.01: method.name=cmss method.adversarial_weight=0.01
  dann-shared: method.name=dann method.adversarial_weight=1 method.passes=shared
  cmss-shared: method.name=cmss method.adversarial_weight=1 method.passes=shared
  cmsda: method.name=cmsda method.threshold=0.8
  cmsda-threshold-0.95: method.name=cmsda method.threshold=0.95
  cmsda-shared: method.name=cmsda method.threshold=0.8 method.passes=shared
  cmsda_plus: method.name=cmsda_plus
  cmsda-threshold-0.95-1e-4: method.name=cmsda method.threshold=0.95 optim.lr=0.0001
  cmss-1e-4: method.name=cmss method.adversarial_weight=1 optim.lr=0.0001
  dann-1e-4: method.name=dann method.adversarial_weight=1 optim.lr=0.0001
