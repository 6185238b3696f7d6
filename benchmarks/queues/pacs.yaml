# The CMSS paper's PACS table.
layout: paper
benchmark: pacs
common: pacs-short run.snapshots=0
rows:
  source_only: source-only
  dann: DANN
  cmss: CMSS
  cmsda: CMSDA
  cmsda_plus: "`cmsda_plus`"
runs:  # Two state the rate, because the recipe had another at their commits.
  source_only-art_painting: method.name=source_only data.target=art_painting optim.lr=0.0003
  source_only-cartoon: method.name=source_only data.target=cartoon
  source_only-photo: method.name=source_only data.target=photo
  source_only-sketch: method.name=source_only data.target=sketch
  cmss-art_painting: method.name=cmss data.target=art_painting optim.lr=0.0003
  cmss-cartoon: method.name=cmss data.target=cartoon
  cmss-photo: method.name=cmss data.target=photo
  cmss-sketch: method.name=cmss data.target=sketch
  cmsda-art_painting: method.name=cmsda data.target=art_painting
  cmsda-cartoon: method.name=cmsda data.target=cartoon
  cmsda-photo: method.name=cmsda data.target=photo
  cmsda-sketch: method.name=cmsda data.target=sketch
  dann-art_painting: method.name=dann data.target=art_painting
  dann-sketch: method.name=dann data.target=sketch
  cmsda_plus-art_painting: method.name=cmsda_plus data.target=art_painting
  cmsda_plus-sketch: method.name=cmsda_plus data.target=sketch
