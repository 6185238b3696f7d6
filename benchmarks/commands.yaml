# The commands whose tables stand in docs/results. docs/development.md says what `data` holds.
audit: python -m benchmarks.audit data/aerial data/office31 data/pacs:1000
heat-maps: python -m benchmarks.heat_maps data/aerial
copies: >-
  python -m benchmarks.copies data/solar data/mitoses data/aerial data/office31 data/pacs
  data/digits --seed 1
grouped-intervals: |
  python -m benchmarks.grouped_intervals data/mitoses --draws 150
  echo
  python -m benchmarks.grouped_intervals --draws 150
grouped-drift: python -m benchmarks.grouped_drift data/mitoses
dry-run: python -m benchmarks.dry_run data/pacs
many-gpus: python -m benchmarks.many_gpus
