"""All that runs in the worker process, and nothing else."""
