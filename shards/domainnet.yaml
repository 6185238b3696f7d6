format_version: 1
name: domainnet
title: DomainNet
credit: Peng et al., Moment Matching for Multi-Source Domain Adaptation, ICCV 2019
licence: For non-commercial research and education only.
page: http://ai.bu.edu/M3SDA/
address: https://csr.bu.edu/ftp/visda/2019/multi-source/
protocol: split
size: 256
# These are the cleaned lists. The archives also hold 9,431 duplicates that they leave out.
lists: needed
class_count: 345
classes_sha256: ba29ce5a210ff5ac95e92d3ec26faac84f18000220a031207f62f28cefb9d07c
domains:
  clipart:
    counts: {train: 33525, test: 14604}
    downloads:
      clipart.zip: groundtruth/clipart.zip
      splits/clipart_train.txt: domainnet/txt/clipart_train.txt
      splits/clipart_test.txt: domainnet/txt/clipart_test.txt
    advice: >-
      Two archives are called clipart.zip, and only groundtruth/clipart.zip is whole.
      `msda shards download domainnet --domains clipart` fetches it.
  infograph:
    counts: {train: 36023, test: 15582}
    downloads:
      infograph.zip: infograph.zip
      splits/infograph_train.txt: domainnet/txt/infograph_train.txt
      splits/infograph_test.txt: domainnet/txt/infograph_test.txt
  painting:
    counts: {train: 50416, test: 21850}
    downloads:
      painting.zip: groundtruth/painting.zip
      splits/painting_train.txt: domainnet/txt/painting_train.txt
      splits/painting_test.txt: domainnet/txt/painting_test.txt
    advice: >-
      Two archives are called painting.zip, and only groundtruth/painting.zip is whole.
      `msda shards download domainnet --domains painting` fetches it.
  quickdraw:
    counts: {train: 120750, test: 51750}
    downloads:
      quickdraw.zip: quickdraw.zip
      splits/quickdraw_train.txt: domainnet/txt/quickdraw_train.txt
      splits/quickdraw_test.txt: domainnet/txt/quickdraw_test.txt
  real:
    counts: {train: 120906, test: 52041}
    downloads:
      real.zip: real.zip
      splits/real_train.txt: domainnet/txt/real_train.txt
      splits/real_test.txt: domainnet/txt/real_test.txt
  sketch:
    counts: {train: 48212, test: 20916}
    downloads:
      sketch.zip: sketch.zip
      splits/sketch_train.txt: domainnet/txt/sketch_train.txt
      splits/sketch_test.txt: domainnet/txt/sketch_test.txt
