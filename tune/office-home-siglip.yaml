# The Office-Home table on a frozen SigLIP. Zero-shot shows what is owed to its pretraining.
# To share the features among GPUs, first run the recipe once under torchrun.
#   msda tune tune/office-home-siglip.yaml --out studies/office-home-siglip data.root=SHARDS
format_version: 1
recipe: office-home-siglip
targets: all
seeds: [0]
resources: {ranks: 1}
methods: [zero_shot, source_only, cmsda_plus, trusted_names]
