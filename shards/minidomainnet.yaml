format_version: 1
name: minidomainnet
title: miniDomainNet
credit: Zhou et al., Domain Adaptive Ensemble Learning, 2021, from the images of DomainNet
licence: For non-commercial research and education only.
page: https://github.com/KaiyangZhou/Dassl.pytorch/blob/master/DATASETS.md
address: https://csr.bu.edu/ftp/visda/2019/multi-source/
by_hand: The lists have no direct address. Put their zip, or its folder splits_mini,
protocol: split
size: 96
lists: needed
list_folder: splits_mini
class_count: 126
classes_sha256: 8a44e7881ca12ba8b57ae589b626759f6430418351831a2f87a5f6ab3433a9b2
domains:
  clipart:
    counts: {test: 630}
    downloads:
      clipart.zip: groundtruth/clipart.zip
    advice: >-
      Two archives are called clipart.zip, and only groundtruth/clipart.zip is whole.
      `msda shards download minidomainnet --domains clipart` fetches it.
  painting:
    counts: {test: 630}
    downloads:
      painting.zip: groundtruth/painting.zip
    advice: >-
      Two archives are called painting.zip, and only groundtruth/painting.zip is whole.
      `msda shards download minidomainnet --domains painting` fetches it.
  real:
    counts: {test: 630}
    downloads:
      real.zip: real.zip
  sketch:
    counts: {test: 630}
    downloads:
      sketch.zip: sketch.zip
