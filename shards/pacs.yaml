format_version: 1
name: pacs
title: PACS
credit: Li, Yang, Song and Hospedales, Deeper, Broader and Artier Domain Generalization, ICCV 2017
licence: For non-commercial research and education only.
page: https://github.com/KaiyangZhou/Dassl.pytorch/blob/master/DATASETS.md
by_hand: It has no direct address. Put its zip, or its four domain folders,
protocol: whole
size: 256
# With the official lists, sources train on `train` and are validated on `crossval`.
lists: used
classes: [dog, elephant, giraffe, guitar, horse, house, person]
domains:
  art_painting: {counts: {all: 2048, val: 208}, spellings: [art]}
  cartoon: {counts: {all: 2344, val: 237}}
  photo: {counts: {all: 1670, val: 171}}
  sketch: {counts: {all: 3929, val: 398}}
