# Algorithm 1 of the CMSS paper at several rates for the manager, which the paper does not state.
layout: settings
common: pacs-short data.target=sketch data.image_size=96 train.steps=400 run.snapshots=0 method.updates=in_turn method.manager_reversal=lambda method.discriminator_loss=unweighted method.score_bound=null
runs:
  cmss-1: method.name=cmss optim.rates.manager=1
  cmss-0.1: method.name=cmss optim.rates.manager=0.1
  cmss-0.03: method.name=cmss optim.rates.manager=0.03
  cmss-0.01: method.name=cmss optim.rates.manager=0.01
