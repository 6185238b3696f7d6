"""What a model remembers of its images, and finding unknown images and drift with it."""
