from job import Job

from vdpcr.steps.prepare import check_features

with Job(snakemake) as job:
    check_features(
        job.get_input("store"), job.get_input("splits"), job.get_input("untracked"), job.output
    )
