"""The pretrained models of a run: where they are, and their sizes. No weights are downloaded."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import snapshot_download, try_to_load_from_cache
from huggingface_hub.utils import disable_progress_bars

from vdpcr.errors import InputError
from vdpcr.experiments import VLM_SUFFIX
from vdpcr.features.store import MAX_REGIONS
from vdpcr.steps.plan.dry_run import Job
from vdpcr.steps.plan.inputs import InputFiles

_METADATA_PATTERNS = ["*.json", "*.txt", "*.jinja", "*.model"]


class FeatureShape(NamedTuple):
    """Of one image. The defaults are those of the published features."""

    region_count: int = MAX_REGIONS
    feature_size: int = 2048
    class_count: int = 1601
    value_bytes: int = 4

    @property
    def byte_count(self) -> int:
        return self.region_count * (self.feature_size + self.class_count) * self.value_bytes


class PretrainedSources:
    """A name is a Hub id or a directory, as the config gives it."""

    def __init__(self, files: InputFiles, scratch: Path) -> None:
        self._files, self._planner, self._scratch = files, files.planner, scratch
        self._locate_files = cache(self._fetch_metadata)

    def get_encoder_name(self, encoder: str) -> str:
        if encoder == VLM_SUFFIX:
            return self._planner.get_image_encoder(VLM_SUFFIX)
        catalog = self._planner.catalog
        return next(iter(self._planner.get_encoder_inputs(encoder)), catalog.encoders[encoder])

    def get_fetched_name(self, job: Job) -> str | None:
        """The model that `job` copies into the run, if it is such a job."""
        match job.rule:
            case "fetch_encoder":
                return self.get_encoder_name(job.wildcards["encoder"])
            case "fetch_vlm":
                return self.get_encoder_name(VLM_SUFFIX)
            case "fetch_detector":
                return self._planner.get_image_encoder(job.wildcards["store"])
            case "fetch_resolver":
                return str(self._planner.config["resolver"])
        return None

    def get_status(self, name: str) -> str:
        if self._files.locate(name).is_dir():
            return "local"
        return "cached" if _find_cached_model(name) else "not cached"

    def load_config(self, name: str) -> Any:
        import transformers  # It takes seconds.

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        if isinstance(directory := self._locate_files(name), InputError):
            raise directory
        try:
            fields = transformers.PreTrainedConfig.get_config_dict(directory)[0]
            backbone_type = (fields.get("backbone_config") or {}).get("model_type")
            if fields.get("model_type") == "detr" and backbone_type != "resnet":
                # As in DetrEncoder: timm's ResNet would need torchvision.
                resnet = {"model_type": "resnet", "out_features": ["stage4"]}
                fields |= {"backbone": None, "backbone_config": resnet}
                return transformers.DetrConfig(**fields)
            return transformers.AutoConfig.from_pretrained(directory, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise InputError(f"{name}: its config.json cannot be read ({error}).") from error

    def count_parameters(self, name: str, part: str | None = None) -> int:
        """`part` is the key of a sub-config, such as `text_config`, if the model has one."""
        import torch

        config = self.load_config(name)
        with torch.device("meta"):
            network = _create_network(getattr(config, part or "", config))
        return sum(parameter.numel() for parameter in network.parameters())

    def locate_weights(self, name: str) -> Path:
        """The model's directory or, if it is not on this machine, one with random weights."""
        config, directory = self.load_config(name), self._locate_files(name)
        assert isinstance(directory, Path)
        if self.get_status(name) == "not cached" and not _has_weights(directory):
            _create_network(config).save_pretrained(directory)
        return directory

    def get_feature_shape(self, store: str) -> FeatureShape:
        paths = self._files.paths
        if store not in paths.extracted_stores:
            if not (regions := self._files.read(next(iter(paths.feature_files), None))):
                return FeatureShape()
            class_count = 0 if regions.class_probs is None else regions.class_probs.shape[1]
            return FeatureShape(len(regions.features), regions.features.shape[1], class_count)
        config = self.load_config(name := self._planner.get_image_encoder(store))
        vision = getattr(config, "vision_config", config)
        if config.model_type == "detr":
            feature_size = config.backbone_config.hidden_sizes[-1]
            return FeatureShape(MAX_REGIONS, feature_size, config.num_labels + 1)
        if config.model_type == "idefics3":
            side = vision.image_size // vision.patch_size // config.scale_factor
            return FeatureShape(side**2, config.text_config.hidden_size, 0, 2)
        if config.model_type == "llava":
            return FeatureShape(config.image_seq_length, config.text_config.hidden_size, 0, 2)
        if not hasattr(vision, "patch_size"):
            raise InputError(f"{name}: model_type {config.model_type!r} is not an image encoder.")
        return FeatureShape(MAX_REGIONS, vision.hidden_size, 0)

    def _fetch_metadata(self, name: str) -> Path | InputError:
        """A directory with the config and the tokenizer. An error is returned, to be cached."""
        if (directory := self._files.locate(name)).is_dir():
            return directory
        if cached := _find_cached_model(name):
            return cached
        directory = self._scratch / "hub" / name.replace("/", "--")
        disable_progress_bars()
        try:
            snapshot_download(name, allow_patterns=_METADATA_PATTERNS, local_dir=directory)
        except Exception as error:  # The HTTP client's errors have no common base but this.
            return InputError(
                f"{name}: it is not a directory or in the Hugging Face cache, and its config "
                f"cannot be fetched ({type(error).__name__})."
            )
        return directory


def _find_cached_model(name: str) -> Path | None:
    try:
        config_path = try_to_load_from_cache(name, "config.json")
    except ValueError:  # It is not a valid Hub id.
        return None
    is_complete = isinstance(config_path, str) and _has_weights(Path(config_path).parent)
    return Path(str(config_path)).parent if is_complete else None


def _has_weights(directory: Path) -> bool:
    return any(path.suffix in (".safetensors", ".bin") for path in directory.iterdir())


def _create_network(config: Any) -> Any:
    import transformers

    architecture = getattr(transformers, (config.architectures or [""])[0], None)
    return architecture(config) if architecture else transformers.AutoModel.from_config(config)
