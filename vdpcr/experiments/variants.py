"""The models that a config defines under `models`: variants, grids and ensembles."""

from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any

from vdpcr.errors import InputError
from vdpcr.experiments.specs import (
    TRAINED_OBJECTIVES,
    Config,
    ModelSpec,
)

if TYPE_CHECKING:
    from vdpcr.experiments.models import Catalog


def add_variants(catalog: "Catalog", name: str, entry: Config) -> None:
    """An entry of the config's `models`: one variant, or one for each point of its `grid`."""
    if "ensemble" in entry:
        members = {member: catalog.get_model(member).name for member in entry["ensemble"]}
        catalog.add_user_model(
            ModelSpec(name=name, title=name, objective="ensemble", members=members)
        )
        return
    source, grid = catalog.get_model(entry["from"]), entry.get("grid", {})
    overrides = {key: value for key, value in entry.items() if key not in ("from", "grid")}
    for values in product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        suffix = "".join(f".{key}-{value}".lower() for key, value in point.items())
        catalog.add_user_model(
            _derive_variant(catalog, source, name + suffix, overrides | point), source.name
        )


def _derive_variant(
    catalog: "Catalog", source: ModelSpec, name: str, overrides: Config
) -> ModelSpec:
    if source.objective == "fusion":
        settings: Config = source.members
    elif source.objective == "ensemble":
        members = {
            role: _derive_variant(catalog, catalog.models[member], f"{name}_{role}", overrides)
            for role, member in source.members.items()
        }
        for member in members.values():
            catalog.add_user_model(member, is_listed=False)
        roles = {role: member.name for role, member in members.items()}
        return replace(source, name=name, title=name, members=roles)
    elif source.objective in TRAINED_OBJECTIVES:
        settings = {"start": source.start, "history": source.history, **source.settings}
    else:
        raise InputError(f"models.{name}: {source.name} is not trained here, so it has no variant.")
    if unknown := overrides.keys() - settings.keys():
        raise InputError(
            f"models.{name}: {source.name} has no setting {min(unknown)!r}. "
            f"It has {', '.join(settings)}."
        )
    variant = replace(source, name=name, title=name, origin_title=None)
    if source.objective == "fusion":
        roles = {role: catalog.get_model(member).name for role, member in overrides.items()}
        return replace(variant, members={**source.members, **roles})
    changes: dict[str, Any] = {
        "settings": {key: overrides.get(key, value) for key, value in source.settings.items()}
    }
    for key in overrides.keys() & {"start", "teacher"}:
        changes[key] = _check_parent(catalog, variant, overrides[key])
    if rule := overrides.get("history"):
        fields = catalog.history_rules.get(rule)
        if not fields or (fields["needs_resolver"] and source.objective != "dense"):
            raise InputError(
                f"models.{name}: history must be one of {', '.join(catalog.history_rules)}, and "
                "only a finetune's rule can use coreference."
            )
        changes |= fields
    return replace(variant, **changes)


def _check_parent(catalog: "Catalog", variant: ModelSpec, name: str | None) -> str | None:
    """`name`, if `variant` can start from it or learn from it."""
    if name in (None, "encoder"):
        return None
    parent = catalog.get_model(str(name))
    if "val" in parent.train_splits:
        raise InputError(f"models.{variant.name}: {name} is trained on val, which would leak.")
    if (parent.backbone, parent.encoder) != (variant.backbone, variant.encoder):
        raise InputError(f"models.{variant.name}: {name} has another backbone or encoder.")
    return name
