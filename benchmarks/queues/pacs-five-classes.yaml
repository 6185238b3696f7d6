# Give these the shards of a copy of PACS without its folders `house` and `person`.
layout: settings
common: pacs-short data.target=sketch data.image_size=96 train.steps=400 run.snapshots=0 run.benchmark=null
runs:
  source_only: method.name=source_only
  dann: method.name=dann
  cmss: method.name=cmss
