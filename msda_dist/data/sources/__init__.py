"""Reading users' folders, archives, lists and tables into entries: an image, domain and class."""
