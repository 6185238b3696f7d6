"""`--dry-run`: what runs will take, before there are shards or GPUs."""
