from job import Job

with Job(snakemake) as job:
    job.create_predictor().write_labels(
        job.get_input("dialogs"), job.get_input("gold"), *job.shard, job.output
    )
