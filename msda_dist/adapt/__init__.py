"""`msda adapt`: from folders of images to a model, and a verdict on whether to trust it."""
