"""One training job, from a config to a finished run folder."""
