from job import Job

with Job(snakemake) as job:
    job.create_predictor().write_example_attention(
        job.get_input("dialogs"), job.get_input("labels"), job.output
    )
