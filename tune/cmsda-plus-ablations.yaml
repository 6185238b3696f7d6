# What each part of cmsda_plus adds, and what the ideas that it leaves out would add.
#   msda tune tune/cmsda-plus-ablations.yaml --out studies/cmsda-plus data.root=SHARDS
format_version: 1
recipe: digits-small
methods: [cmsda, cmsda_plus, ideas.py]
targets: all
seeds: [0, 1, 2]
baseline: cmsda_plus
per_method:
  cmsda_plus:
    variants:
      no Fourier mixing: {method.fourier: 0}
      neighbours: {method.neighbours: 5}
      fixed threshold: {method.threshold: 0.9}
      no delay: {method.delay: 0}
  ideas.py:
    variants:
      contrastive: {method.contrastive: true}
      MixStyle: {method.mixstyle: true}
      target statistics: {method.target_statistics: true}
      curriculum: {method.curriculum: true}
      distribution alignment: {method.distribution_alignment: true}
      teacher: {method.teacher: true}
