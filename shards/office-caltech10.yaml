format_version: 1
name: office-caltech10
title: Office-Caltech10
spellings: [office-caltech]
credit: Gong, Shi, Sha and Grauman, Geodesic Flow Kernel for Unsupervised Domain Adaptation, CVPR 2012
licence: For non-commercial research and education only.
page: https://people.eecs.berkeley.edu/~jhoffman/domainadapt/
by_hand: It has no direct address. Put its zip, or its four domain folders,
protocol: whole
size: 256
classes: [
  backpack, bike, calculator, headphones, keyboard, laptop_computer, monitor, mouse, mug, projector,
]
# Signs and letter case never count, so back_pack is backpack. These are other copies' names.
class_spellings:
  touring-bike: bike
  headphone: headphones
  head-phones: headphones
  computer-keyboard: keyboard
  laptop: laptop_computer
  laptop-101: laptop_computer
  computer-monitor: monitor
  computer-mouse: mouse
  coffee-mug: mug
  video-projector: projector
domains:
  amazon: {counts: {all: 958}}
  caltech: {counts: {all: 1123}, spellings: [caltech10, caltech256]}
  dslr: {counts: {all: 157}}
  webcam: {counts: {all: 295}}
