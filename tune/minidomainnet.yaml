# The miniDomainNet table: each domain in turn is the target, and all the others are its sources.
#   msda tune tune/minidomainnet.yaml --out studies/minidomainnet data.root=SHARDS
# A trial has one GPU. With resources.ranks=8 each ends sooner, with the same result.
# On a CPU, add: recipe=pacs-small seeds=0
format_version: 1
recipe: minidomainnet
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
