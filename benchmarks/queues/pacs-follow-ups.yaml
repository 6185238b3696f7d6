# Runs at the paper's size that differ from a cell of the PACS table in a few settings.
layout: settings
common: pacs-short run.snapshots=0
runs:
  source_only-art_painting-1e-4: method.name=source_only data.target=art_painting optim.lr=0.0001
  source_only-photo-1e-4: method.name=source_only data.target=photo optim.lr=0.0001
  cmsda-art_painting-1e-4: method.name=cmsda data.target=art_painting optim.lr=0.0001
  cmss-art_painting-1e-4: method.name=cmss data.target=art_painting optim.lr=0.0001
  cmss-art_painting-as-in-paper: method.name=cmss data.target=art_painting optim.lr=0.0001 method.updates=in_turn method.manager_reversal=lambda method.discriminator_loss=unweighted method.score_bound=null
  cmss-art_painting-1200: method.name=cmss data.target=art_painting train.steps=1200
  cmss-art_painting-weaker: method.name=cmss data.target=art_painting method.adversarial_weight=0.3
  cmss-sketch-1200: method.name=cmss data.target=sketch train.steps=1200
  cmsda-sketch-threshold-0.95: method.name=cmsda data.target=sketch method.threshold=0.95
