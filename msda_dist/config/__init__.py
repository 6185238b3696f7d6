"""The typed config, and reading it from recipes and the command line."""
