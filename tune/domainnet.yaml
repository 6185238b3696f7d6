# The DomainNet table: each domain in turn is the target, and all the others are its sources.
#   msda tune tune/domainnet.yaml --out studies/domainnet data.root=SHARDS
# A trial has one GPU, and a batch that is sized for eight. If memory runs out, add resources.ranks=8
# or engine.micro_batches=4: the results are the same.
# On a CPU, add: recipe=pacs-small seeds=0
format_version: 1
recipe: domainnet
targets: all
seeds: [0, 1, 2]
methods: [
  source_only, dann, iwan, mcd, mme, wbn, simpal, mdan, darn, mdmn, dctn, m3sda, m3sda_beta, dael,
  mfsan, ltc_msda, cdan, mcc, fixmatch, shot, cmss, cmsda, cmsda_plus, oracle,
]
per_method:
  source_only:
    variants:
      strong views: {method.views: strong}
