format_version: 1
name: office-home
title: Office-Home
credit: Venkateswara et al., Deep Hashing Network for Unsupervised Domain Adaptation, CVPR 2017
licence: For non-commercial research and education only.
page: http://hemanthdv.org/OfficeHome-Dataset/
by_hand: It has no direct address. Put OfficeHomeDataset_10072016.zip, or its folder,
protocol: whole
size: 256
# It has no official lists, and those in circulation number the classes in different ways.
classes: [
  Alarm_Clock, Backpack, Batteries, Bed, Bike, Bottle, Bucket, Calculator, Calendar, Candles, Chair,
  Clipboards, Computer, Couch, Curtains, Desk_Lamp, Drill, Eraser, Exit_Sign, Fan, File_Cabinet,
  Flipflops, Flowers, Folder, Fork, Glasses, Hammer, Helmet, Kettle, Keyboard, Knives, Lamp_Shade,
  Laptop, Marker, Monitor, Mop, Mouse, Mug, Notebook, Oven, Pan, Paper_Clip, Pen, Pencil,
  Postit_Notes, Printer, Push_Pin, Radio, Refrigerator, Ruler, Scissors, Screwdriver, Shelf, Sink,
  Sneakers, Soda, Speaker, Spoon, TV, Table, Telephone, ToothBrush, Toys, Trash_Can, Webcam,
]
domains:
  art: {counts: {all: 2427}}
  clipart: {counts: {all: 4365}}
  product: {counts: {all: 4439}}
  real_world: {counts: {all: 4357}, spellings: [real]}
