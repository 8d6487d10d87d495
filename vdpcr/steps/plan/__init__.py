"""`vdpcr plan`: a target's remaining jobs, their inputs, and their disk space and time."""

from vdpcr.steps.plan.creation import create_plan
from vdpcr.steps.plan.formatting import format_plan

__all__ = ["create_plan", "format_plan"]
