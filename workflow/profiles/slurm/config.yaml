# A Slurm cluster whose nodes share this directory and the Python environment with the submitting one.
# docs/cluster.md says how to name an account and a partition.

executor: slurm
jobs: 50
local-cores: 2      # For the downloads, which run where Snakemake does.
retries: 5          # A job that is cancelled, or runs out of time or memory, resumes from its state.
keep-going: true
latency-wait: 60    # Shared file systems show a new file late.
slurm-requeue: true     # Slurm itself starts a pre-empted job again.
# sacct says "CANCELLED by USER", which the executor does not know: it would wait for ever.
slurm-status-command: squeue
