"""Files on a disk or in a bucket: writing them whole, locking, fetching and caching them."""
