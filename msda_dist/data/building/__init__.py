"""Building shards from users' images."""
