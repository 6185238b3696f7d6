"""The run folder, and what mirrors or shows it: a bucket, MLflow, the terminal."""
