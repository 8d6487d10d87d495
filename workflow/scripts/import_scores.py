from job import Job

from vdpcr.steps.external import import_scores

with Job(snakemake) as job:
    import_scores(job.get_input("scores"), job.get_input("dialogs"), job.output)
