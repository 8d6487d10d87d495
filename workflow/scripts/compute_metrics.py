from job import Job

from vdpcr.steps.evaluate import write_metrics

with Job(snakemake) as job:
    write_metrics(
        job.get_input("scores"),
        job.get_input("dialogs"),
        job.get_input("clusters"),
        job.get_input("documents"),
        job.output,
    )
