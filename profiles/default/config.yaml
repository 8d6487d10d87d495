# Snakemake reads this for every run, and looks for it only beside the Snakefile.
# After a kill, the unfinished jobs are run again.
rerun-incomplete: true
# workflow/rules/tracking.smk compares settings, inputs and code by content instead.
rerun-triggers: mtime
