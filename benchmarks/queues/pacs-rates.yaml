# The full recipe's rates against the search's best with SGD, on a target that had no part in the search.
layout: settings
common: pacs data.target=photo data.image_size=96 run.snapshots=0
runs:
  source_only: method.name=source_only
  source_only-one-rate: method.name=source_only optim.lr=0.004 optim.rates.heads=1 optim.warmup=0.05
