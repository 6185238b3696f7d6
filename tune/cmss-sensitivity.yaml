# CMSS's accuracy against the ceiling of λ, on DomainNet, with the rows that its paper's figures
# set beside it.
#   msda tune tune/cmss-sensitivity.yaml --out studies/cmss-sensitivity data.root=SHARDS
# On a CPU, add: recipe=digits-small targets=mnist_m seeds=0
format_version: 1
recipe: domainnet
methods: [source_only, dann, iwan, cmss]
targets: all
seeds: [0, 1, 2]
settings:
  run.snapshots: 6
per_method:
  cmss:
    sensitivity:
      method.adversarial_weight: [0.03, 0.1, 0.3, 1, 3]
