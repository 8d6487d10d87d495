from job import Job

from vdpcr.config import FusionConfig
from vdpcr.inference.fusion import FUSION_MEMBERS
from vdpcr.steps.evaluate import write_fusion

with Job(snakemake) as job:
    members = {role: job.get_input(role) for role in (*FUSION_MEMBERS, "dense")}
    depths = job.parse_param("depths", FusionConfig)
    write_fusion(members, job.get_input("dialogs"), depths, job.output)
