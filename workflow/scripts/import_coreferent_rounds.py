from job import Job

from vdpcr.steps.external import import_coreferent_rounds

with Job(snakemake) as job:
    paths = map(job.get_input, ("clusters", "source", "dialogs"))
    import_coreferent_rounds(*paths, snakemake.wildcards.rounds == "labelled", job.output)
