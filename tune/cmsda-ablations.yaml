# What each part of CMSDA adds, on miniDomainNet as in its paper. The row "cmsda" has them all.
#   msda tune tune/cmsda-ablations.yaml --out studies/cmsda-ablations data.root=SHARDS
# On a CPU, add: recipe=digits-small targets=mnist_m seeds=0
format_version: 1
recipe: minidomainnet
methods: [cmsda]
targets: all
seeds: [0, 1, 2]
baseline: "cmsda: L_ce"
variants:
  L_ce: {method.contrastive_weight: 0, method.consistency_weight: 0}
  L_ce + L_iscl: {method.consistency_weight: 0}
  L_ce + L_unsup: {method.contrastive_weight: 0}
  either image dominates: {method.dominant: either}
  no MixUp: {method.mix: none}
  CutMix: {method.mix: cutmix}
  classify on z: {method.classify_on: projection}
  # What eight ranks would learn if each contrasted only its own rows.
  negatives of one rank in 8: {method.contrastive_groups: 8}
