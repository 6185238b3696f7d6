# Runs at the paper's size that differ from a cell of the PACS table in a few settings.
layout: settings
common: pacs-short run.snapshots=0
runs:
  source_only-art_painting-3e-4: method.name=source_only data.target=art_painting optim.lr=0.0003
