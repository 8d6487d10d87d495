# Rerun a job when its inputs' content, its settings or its code differ from its record. The records
# are stored with the results, so this holds for a copy of them too. See docs/running.md.

from uuid import uuid4

from vdpcr.tracking import trained_models
from vdpcr.tracking.records import TRAINING_RULE, JobRecord, get_record_path, list_tracked_inputs
from vdpcr.tracking.staleness import StalenessCheck

RUN_DIRECTORY = Path(paths.root)
TRIGGER = RUN_DIRECTORY / "records/.trigger"
RULES_BEING_EXPANDED = set()
REPLACED_MODELS = []
REPORTED_OUTPUTS = set()


def get_trigger(rule, wildcards):
    """An input that is newer than any output if the job's are stale, and otherwise none."""
    outputs = [output.apply_wildcards(dict(wildcards.items())) for output in rule.output]
    if rule.name in RULES_BEING_EXPANDED or not STALENESS.has_results(outputs):
        return []
    RULES_BEING_EXPANDED.add(rule.name)
    try:
        inputs = list_tracked_inputs(rule.expand_input(dict(wildcards.items()))[0])
    finally:
        RULES_BEING_EXPANDED.clear()
    params = {
        key: value(wildcards) if callable(value) else value for key, value in rule.params.items()
    }
    with exit_on_input_error():
        changes = STALENESS.find_changes(JobRecord.create(rule.name, outputs, params, inputs))
    if not changes:
        return []
    if not REPORTED_OUTPUTS:
        TRIGGER.parent.mkdir(parents=True, exist_ok=True)
        TRIGGER.write_text(uuid4().hex)  # Snakemake ignores a newer file with a known checksum.
    if outputs[0] not in REPORTED_OUTPUTS:
        REPORTED_OUTPUTS.add(outputs[0])
        logger.info(f"{outputs[0]} is stale: {'; '.join(changes)}.")
    return str(TRIGGER)


if workflow.is_main_process and RUN_DIRECTORY.exists():
    for model in trained_models.list_backed_up_models(RUN_DIRECTORY):
        trained_models.restore_model(model)
    STALENESS = StalenessCheck(RUN_DIRECTORY, ROOT / "workflow/scripts", config["changed_code"])
    STALENESS.order_timestamps()
    for definition in workflow.rules:
        if definition.script and definition.name != "download_file":
            definition.set_input(trigger=partial(get_trigger, definition))


def back_up_models():
    """Those that this run may replace. One that is forced loses its record, so its job trains."""
    settings = workflow.dag_settings
    for job in workflow.dag.needrun_jobs():
        if job.rule.name == TRAINING_RULE:
            model = Path(job.output[0])
            trained_models.back_up_model(model)
            REPLACED_MODELS.append(model)
            if settings.forceall or {job.rule.name, str(model)} & set(settings.forcerun):
                get_record_path(model).unlink(missing_ok=True)


onstart:
    back_up_models()


onsuccess:
    for model in REPLACED_MODELS:
        trained_models.remove_backup(model)


onerror:
    for model in REPLACED_MODELS:
        trained_models.remove_backup(model)
