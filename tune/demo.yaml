# Six short trials on the demo data. It needs no download.
#   msda tune tune/demo.yaml --out studies/demo
format_version: 1
recipe: demo
methods: [source_only, cmsda]
seeds: [0, 1]
grid:
  method.threshold: [0.8, 0.95]
