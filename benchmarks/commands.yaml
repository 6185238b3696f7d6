# The commands whose tables stand in docs/results. docs/development.md says what `data` holds.

# Accuracy and counts. A busy machine gives the same figures.
audit: python -m benchmarks.audit data/aerial data/office31 data/pacs:1000
heat-maps: python -m benchmarks.heat_maps data/aerial
copies: >-
  python -m benchmarks.copies data/solar data/mitoses data/aerial data/office31 data/pacs
  data/digits --seed 1
grouped-intervals: |
  python -m benchmarks.grouped_intervals data/mitoses --draws 150
  python -m benchmarks.grouped_intervals --draws 150
grouped-drift: python -m benchmarks.grouped_drift data/mitoses
dry-run: python -m benchmarks.dry_run data/pacs
many-gpus: python -m benchmarks.many_gpus
order: python -m benchmarks.order
probes: >-
  python -m benchmarks.probes data/pacs data/office31 data/aerial data/solar data/digits:56 --labels
after-deploying: |
  python -m benchmarks.after_deploying data/aerial data/office31 data/solar \
      --unknown data/aerial=data/aerial_other data/office31=11 --alter rsscn ucm amazon poly
names: >-
  python -m benchmarks.names data/pacs:500 data/office31:800 data/aerial:500 data/solar:500
  --runs runs
pacs-dinov2: |
  msda tune pacs --out study recipe=pacs-dinov2 data.root=data/pacs seeds=0,1,2 \
      methods=source_only,dann,cmss,cmsda,cmsda_plus >&2
  cat study/tables/results.md
every-method: |
  msda tune digit-five --out study recipe=digits-small data.root=data/digits seeds=0 targets=mnist_m \
      train.steps=400 data.image_size=24 data.source_batch=48 data.target_batch=32 >&2
  cat study/tables/results.md
cmsda-plus-ablations: |
  msda tune cmsda-plus-ablations --out study data.root=data/digits targets=mnist_m \
      train.steps=400 data.image_size=24 data.source_batch=48 data.target_batch=32 >&2
  cat study/tables/results.md study/tables/gains.md
cmsda-ablations: |
  msda tune cmsda-ablations --out study recipe=digits-small data.root=data/digits targets=mnist_m \
      train.steps=400 data.image_size=24 data.source_batch=48 data.target_batch=32 >&2
  cat study/tables/results.md study/tables/gains.md
cmsda-sensitivity: |
  msda tune cmsda-sensitivity --out study recipe=digits-small data.root=data/digits targets=mnist_m \
      seeds=0 train.steps=400 data.image_size=24 data.source_batch=48 data.target_batch=32 >&2
  cp study/figures/sensitivity-1.png cmsda-sensitivity.png
  cp study/figures/confident-share-1.png confident-share.png
  cat study/tables/chosen.md
ghost-groups: |
  for seed in 0 1 2; do
    digits="digits-small data.root=data/digits data.target=mnist_m method.name=cmsda data.image_size=24 train.seed=$seed"
    msda train $digits run.name=sync run.dir=runs/sync-$seed >&2
    for groups in 2 8; do
      msda train $digits model.norm=ghost model.ghost_groups=$groups run.name=ghost-$groups run.dir=runs/$groups-$seed >&2
    done
    msda train $digits model.norm=ghost model.ghost_groups=8 data.source_batch=256 data.target_batch=256 \
        train.steps=200 optim.lr=0.1 run.name=large-batch run.dir=runs/large-$seed >&2
  done
  msda results runs
source-selection-office31: |
  python -m benchmarks.source_selection data/office31 data/pacs:art_painting scratch \
      pacs-dinov2 data.target=amazon
source-selection-digits: |
  python -m benchmarks.source_selection data/digits data/pacs:art_painting scratch digits-small \
      data.target=usps train.steps=400 data.image_size=20 data.source_batch=48 data.target_batch=32
selection: python -m benchmarks.selection data/digits studies seeds=1 train.steps=300 data.image_size=20

# Times. These need a quiet machine with two cores.
bench: |
  OMP_NUM_THREADS=2 msda bench pacs data.root=data/pacs data.target=sketch method.name=cmsda \
      data.image_size=96 data.source_batch=48 data.target_batch=32 --json \
      | python -m benchmarks.chart speed.svg
bench-two-ranks: |
  torchrun --standalone --local_addr=127.0.0.1 --nproc_per_node=2 -m msda_dist bench pacs \
      data.root=data/pacs data.target=sketch method.name=cmsda data.image_size=96 data.source_batch=96 \
      data.target_batch=64 model.norm=ghost model.ghost_groups=8 --skip techniques
latency: |
  python -m benchmarks.latency pacs data.root=data/pacs data.target=sketch method.name=cmsda \
      data.image_size=96 data.source_batch=96 data.target_batch=64 model.ghost_groups=2
micro-batches: |
  python -m benchmarks.micro_batches pacs data.root=data/pacs data.target=sketch method.name=cmsda \
      data.image_size=96 data.source_batch=96 data.target_batch=64 model.norm=ghost model.ghost_groups=8
memory: |
  python -m benchmarks.memory demo model.backbone=resnet101 model.pretrained=false optim.name=adamw \
      optim.lr=1e-4 data.image_size=32 data.source_batch=16 data.target_batch=16
image-cache: python -m benchmarks.image_cache
decoding: python -m benchmarks.decoding
compiling: python -m benchmarks.compiling
trial-cost: python -m benchmarks.trial_cost study
growth: python -m benchmarks.growth
domainnet: |
  python -m benchmarks.domainnet data/pacs tenth 0.1
  python -m benchmarks.domainnet data/pacs whole
audit-at-scale: python -m benchmarks.audit --scale
names-at-scale: python -m benchmarks.names_at_scale scratch
