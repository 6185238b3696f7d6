# CMSDA's accuracy against α, T, τ, λ1 and λ2, one at a time, on miniDomainNet as in its paper.
#   msda tune tune/cmsda-sensitivity.yaml --out studies/cmsda-sensitivity data.root=SHARDS
# On a CPU, add: recipe=digits-small targets=mnist_m seeds=0
format_version: 1
recipe: minidomainnet
methods: [cmsda]
targets: all
seeds: [0, 1, 2]
sensitivity:
  method.alpha: [0.1, 0.2, 0.4, 0.6, 1, 2]
  method.temperature: [0.05, 0.1, 0.25, 0.5, 0.75, 1]
  method.threshold: [0.5, 0.7, 0.9, 0.95, 0.99, 0.999]
  method.contrastive_weight: [0, 0.03, 0.1, 0.3, 1]
  method.consistency_weight: [0, 0.25, 0.5, 1, 2, 4]
