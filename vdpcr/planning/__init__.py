"""What a run consists of: its config, its paths, and each job's inputs and settings.

The Snakefile imports this package, so it uses only the standard library and the libraries that
Snakemake itself installs: with `--use-conda`, all others are in the jobs' environment.
"""
