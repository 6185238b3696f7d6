format_version: 1
name: office31
title: Office-31
spellings: [office]
credit: Saenko, Kulis, Fritz and Darrell, Adapting Visual Category Models to New Domains, ECCV 2010
licence: For non-commercial research and education only.
page: https://people.eecs.berkeley.edu/~jhoffman/domainadapt/
by_hand: It has no direct address. Put its archive, or its three domain folders,
protocol: whole
size: 256
classes: [
  back_pack, bike, bike_helmet, bookcase, bottle, calculator, desk_chair, desk_lamp,
  desktop_computer, file_cabinet, headphones, keyboard, laptop_computer, letter_tray, mobile_phone,
  monitor, mouse, mug, paper_notebook, pen, phone, printer, projector, punchers, ring_binder, ruler,
  scissors, speaker, stapler, tape_dispenser, trash_can,
]
domains:
  amazon: {counts: {all: 2817}}
  dslr: {counts: {all: 498}}
  webcam: {counts: {all: 795}}
