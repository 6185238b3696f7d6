# The Office-31 table: each domain in turn is the target, and all the others are its sources.
#   msda tune tune/office31.yaml --out studies/office31 data.root=SHARDS
# On a CPU, add: recipe=pacs-small seeds=0
format_version: 1
recipe: office31
targets: all
seeds: [0, 1, 2, 3, 4]
resources: {ranks: 1}  # The batch is small, so each GPU takes a trial of its own.
methods: [
  source_only, dann, iwan, mcd, mme, wbn, simpal, mdan, darn, mdmn, dctn, m3sda, m3sda_beta, dael,
  mfsan, ltc_msda, cdan, mcc, fixmatch, shot, cmss, cmsda, cmsda_plus, oracle,
]
per_method:
  source_only:
    variants:
      strong views: {method.views: strong}
