"""Loading a run's config: the defaults, one config file over them, then any overrides."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import jsonschema
import yaml

from vdpcr.data_profile import get_dialog_files, profile_data
from vdpcr.errors import InputError
from vdpcr.experiments import Config
from vdpcr.planning.paths import DOWNLOADS_DIRECTORY

V0_9_LEAK_MESSAGE = "it was trained on VisDial v1.0 train, which contains v0.9 val. Set it to null"
_DEMO_KEYS = (
    "data_dir",
    "dialogs",
    "visdial",
    "features",
    "images",
    "encoder",
    "checkpoint",
    "vd_bert",
)


def load_config(workflow_root: Path, *layers: Config) -> dict[str, Any]:
    """The defaults with `layers` merged over them, section by section, and validated."""
    defaults = read_config_file(workflow_root / "config/defaults.yaml")
    config: dict[str, Any] = {}
    for layer in (defaults, *layers):
        for key, value in layer.items():
            value = coerce_types(value, is_numeric=key in ("seeds", "pcr_weights"))
            are_sections = isinstance(value, dict) and isinstance(config.get(key), dict)
            config[key] = config[key] | value if are_sections else value
    schema = json.loads((workflow_root / "workflow/schemas/config.schema.json").read_text("utf-8"))
    errors = [
        f"{'.'.join(map(str, error.absolute_path)) or 'top level'}: {error.message}"
        for error in jsonschema.Draft202012Validator(schema).iter_errors(config)
    ]
    errors = errors or [*_find_conflicts(config, defaults), *_check_models(config, schema)]
    if errors:
        raise InputError(
            "\n".join(["The config is not valid (see config/defaults.yaml):", *errors])
        )
    if config["dialogs"] and config["features"] == defaults["features"]:
        config["features"] = "none" if profile_data(config).missing_images else "extract"
    return config


def read_config_file(path: Path) -> Config:
    try:
        config = yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, ValueError) as error:  # An invalid date raises ValueError.
        raise InputError(f"{path}: not valid YAML: {error}") from error
    if not isinstance(config, dict | None):
        raise InputError(f"{path}: a config is a mapping of keys to values. See docs/config.md.")
    return config or {}


def coerce_types(value: Any, is_numeric: bool = False) -> Any:
    """Parse scalars: YAML 1.1 reads 2e-5 as a string, as `--config 'a={b: 1}'` does every value."""
    if isinstance(value, dict):
        return {key: coerce_types(item, is_numeric=True) for key, item in value.items()}
    if isinstance(value, list):
        return [coerce_types(item, is_numeric) for item in value]
    if is_numeric and isinstance(value, str):
        for number_type in (int, float):
            with suppress(ValueError):
                return number_type(value)
    if isinstance(value, str):
        return {"null": None, "true": True, "false": False}.get(value, value)
    return value


def _find_conflicts(config: Config, defaults: Config) -> Iterator[str]:
    """The errors that a schema cannot express."""
    for key in _DEMO_KEYS:
        if config["demo"] and config[key] != defaults[key]:
            yield f"{key}: the demo makes its own. Add --configfile config/small.yaml, or another"
    data_dir = config["data_dir"]
    # Otherwise a typo would start downloads of many gigabytes.
    if data_dir != defaults["data_dir"] and not Path(data_dir).expanduser().is_dir():
        yield f"data_dir: {data_dir} is not a directory"
    if Path(data_dir).resolve() == Path(DOWNLOADS_DIRECTORY).resolve():
        yield f"data_dir: Snakemake may delete files in {data_dir}. Keep yours elsewhere"
    if config["evalai"] and not Path(config["evalai"]).expanduser().is_dir():
        yield f"evalai: {config['evalai']} is not a directory"
    for key, section in (("checkpoint", config), ("vd_bert.checkpoint", config["vd_bert"])):
        if section["checkpoint"] and config["features"] in ("none", "extract"):
            yield f"{key}: it needs the published features. Set it to null to train without it"
    if config["vd_bert"]["checkpoint"] and config["visdial"] == "v0.9":
        yield f"vd_bert.checkpoint: {V0_9_LEAK_MESSAGE}"
    for split, path in get_dialog_files(config).items():
        if not path.is_file():
            yield f"dialogs.{split}: no file {path}. It is relative to data_dir"
    own_data_values = {
        "features": (defaults["features"], "extract", "none"),
        "visdial": (defaults["visdial"],),
        "checkpoint": (None,),
        "images": ([],),
    }
    for key, values in own_data_values.items():
        if config["dialogs"] and config[key] not in values:
            yield f"{key}: it does not apply to `dialogs`. Remove it"
    if config["dialogs"] and config["tuning"]["source"] != "train":
        yield "tuning.source: with `dialogs` it must be train"
    sizes = config["image_stream"]
    if sizes["width"] % sizes["heads"] or sizes["co_width"] % sizes["co_heads"]:
        yield "image_stream: each width must be a multiple of its heads"
    for key in ("history_rules", "seeds", "pcr_weights"):
        if len(set(config[key])) < len(config[key]):
            yield f"{key}: a value is listed twice"


def _check_models(config: Config, schema: Config) -> Iterator[str]:
    """The form of each entry of `models`, and the range of its values. The catalog checks names."""
    value_schemas = {
        key: value
        for name, definition in schema["$defs"].items()
        if name.endswith("TrainingConfig")
        for key, value in definition["properties"].items()
        if key not in ("start", "teacher")
    }
    for name, entry in config["models"].items():
        grid, members = entry.get("grid", {}), entry.get("ensemble")
        if entry.keys() == {"ensemble"} and members and isinstance(members, list):
            continue
        if not isinstance(entry.get("from"), str):
            yield f"models.{name}: give `from: MODEL` with overrides, or `ensemble: [MODEL, ...]`"
        elif not isinstance(grid, dict) or not all(
            v and isinstance(v, list) for v in grid.values()
        ):
            yield f"models.{name}.grid: give a list of values for each setting"
        else:
            for key, value in [*entry.items(), *((k, v) for k in grid for v in grid[k])]:
                validator = jsonschema.Draft202012Validator(value_schemas.get(key, {}))
                yield from (
                    f"models.{name}.{key}: {e.message}" for e in validator.iter_errors(value)
                )
