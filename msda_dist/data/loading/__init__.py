"""Choosing each step's samples, and bringing them from the shards to the device."""
