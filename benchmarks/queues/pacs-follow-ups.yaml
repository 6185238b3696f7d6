# Runs at the paper's size that differ from a cell of the PACS table in a few settings.
layout: settings
common: pacs-short run.snapshots=0
runs:
  source_only-art_painting-1e-4: method.name=source_only data.target=art_painting optim.lr=0.0001
  source_only-photo-1e-4: method.name=source_only data.target=photo optim.lr=0.0001
  cmsda-art_painting-1e-4: method.name=cmsda data.target=art_painting optim.lr=0.0001
  cmss-art_painting-1e-4: method.name=cmss data.target=art_painting optim.lr=0.0001
  cmss-art_painting-as-in-paper: method.name=cmss data.target=art_painting optim.lr=0.0001 method.updates=in_turn method.manager_reversal=lambda method.discriminator_loss=unweighted method.score_bound=null
  cmss-cartoon-as-in-paper: method.name=cmss data.target=cartoon method.updates=in_turn method.manager_reversal=lambda method.discriminator_loss=unweighted method.score_bound=null
  cmss-photo-as-in-paper: method.name=cmss data.target=photo method.updates=in_turn method.manager_reversal=lambda method.discriminator_loss=unweighted method.score_bound=null
  cmss-sketch-as-in-paper: method.name=cmss data.target=sketch method.updates=in_turn method.manager_reversal=lambda method.discriminator_loss=unweighted method.score_bound=null
  cmss-art_painting-1200: method.name=cmss data.target=art_painting train.steps=1200
  cmss-cartoon-1200: method.name=cmss data.target=cartoon train.steps=1200
  cmss-photo-1200: method.name=cmss data.target=photo train.steps=1200
  cmss-sketch-1200: method.name=cmss data.target=sketch train.steps=1200
  dann-sketch-1200: method.name=dann data.target=sketch train.steps=1200
  source_only-sketch-1200: method.name=source_only data.target=sketch train.steps=1200
  cmss-photo-lambda-0.1: method.name=cmss data.target=photo method.adversarial_weight=0.1
  cmss-photo-sgd: method.name=cmss data.target=photo optim.name=sgd optim.lr=0.002 optim.rates.heads=5 optim.rates.discriminator=5
  cmss-sketch-sgd: method.name=cmss data.target=sketch optim.name=sgd optim.lr=0.002 optim.rates.heads=5 optim.rates.discriminator=5
