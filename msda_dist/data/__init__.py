"""From users' images to shards, and from shards to the views that a method trains on."""
