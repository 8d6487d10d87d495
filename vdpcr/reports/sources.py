"""What a report's models record of their data, origin and settings. The config plays no part."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from vdpcr.io.provenance import Provenance
from vdpcr.tracking.records import find_ancestors, get_run_directory, read_all_records


class ReportSources:
    def __init__(self, inputs: Iterable[Path], output: Path) -> None:
        records = read_all_records(get_run_directory(output))
        self.models = {
            Path(path): msgspec.convert(provenance, Provenance)
            for path in find_ancestors(records, map(str, inputs))
            if (provenance := records[path].provenance)
        }
        # An encoder records no data. A converted checkpoint records its run's, and no seed.
        self._run_models = [model for model in self.models.values() if "data" in model.settings]

    @property
    def seeds(self) -> list[int]:
        return list(dict.fromkeys(seed for model in self._run_models for seed in model.seeds))

    def describe_sources(self, origin_titles: Mapping[str, str]) -> str:
        """For a caption. `origin_titles` has the models whose origin is stated, by name."""
        sentences = [model.settings["data"] for model in self._run_models]
        if not any("SYNTHETIC" in sentence for sentence in sentences):
            for path, model in self.models.items():
                if (title := origin_titles.get(path.name)) and model.origin:
                    is_trained = bool(model.seeds)
                    sentences.append(f"{title}: {'trained here from ' * is_trained}{model.origin}.")
        seed_count = len(self.seeds)
        sentences.append(f"Means over {seed_count} seeds." if seed_count > 1 else "One seed.")
        return " ".join(dict.fromkeys(sentences))

    def select_settings(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """`config`, without the training sections that none of these models was trained with."""
        recorded = [
            value
            for model in self._run_models
            for value in model.settings.values()
            if isinstance(value, dict) and "epochs" in value
        ]
        return {
            key: section
            for key, section in config.items()
            if not (isinstance(section, dict) and "epochs" in section)
            or any(settings.items() <= section.items() for settings in recorded)
        }
