"""From users' folders, archives, lists and tables to entries: an image, its domain, its class."""
