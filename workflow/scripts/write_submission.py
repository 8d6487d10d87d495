from job import Job

from vdpcr.steps.evaluate import write_submission

with Job(snakemake) as job:
    write_submission(
        job.get_input("scores"), job.get_input("dialogs"), job.get_input("splits"), job.output
    )
