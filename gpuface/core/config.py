"""Settings: named configs that ship with the package, and users' TOML files laid over them.

The config's [coding] table, which says what a lab's own names for behaviours mean.
"""

import difflib
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from gpuface.core.errors import GpufaceError
from gpuface.core.event_settings import EventSettings
from gpuface.core.release import CONFIGS, FORMAT_VERSION, MODEL, VERSION

MAX_NAMES = 1000

# Each of a lab's names maps to "kind", to "kind: zone", or to "" if its rows are to be left out.
CodingNames = Annotated[dict[str, Annotated[str, Field(max_length=200)]], Field(max_length=MAX_NAMES)]


MAX_CONFIG_BYTES = 1 << 20
EVENT_KEYS = ("zones", "activities", "activity_model", "states")  # written at the top, but kept in `events`
FILE_KEYS = ("model", "activity_model")  # paths, which start at the config's own folder

Share = Annotated[float, Field(ge=0, le=1)]
Region = tuple[NonNegativeInt, NonNegativeInt, PositiveInt, PositiveInt]  # x, y, width, height in the shown frame


class Section(BaseModel):
    """Values and their meanings stand in configs/default.toml."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ViewSettings(Section):
    region: Region | None = None
    stream: NonNegativeInt | None = None
    turn: Literal["auto", 0, 90, 180, 270]


class HeadSettings(Section):
    side: Literal["auto", "left", "right"]
    region: Region | None = None
    network: bool
    viola_jones: bool
    detect_every_s: Annotated[float, Field(ge=0, le=5)]
    cluster_radius_px: PositiveFloat
    mahalanobis: PositiveFloat
    cluster_points: PositiveInt
    track: bool

    @model_validator(mode="after")
    def _has_a_detector(self) -> "HeadSettings":
        if not (self.network or self.viola_jones):
            raise ValueError("network and viola_jones cannot both be false")
        return self


class FaceSettings(Section):
    fit_every_s: Annotated[float, Field(ge=0, le=0.25)] = 0
    consensus: bool
    consensus_every: Annotated[int, Field(ge=1, le=30)]
    descriptor_every: Literal[1, 2, 3] = 1
    hypotheses: Annotated[int, Field(ge=16, le=4096)]
    top: Annotated[int, Field(ge=1, le=256)]
    yaw_factor: PositiveFloat
    refine: bool
    neighbours: Annotated[int, Field(ge=1, le=64)]
    search_px: Annotated[int, Field(ge=0, le=5)]
    exemplar_weight: Share
    batch_size: Annotated[int, Field(ge=0, le=65536)]

    @model_validator(mode="after")
    def _has_a_method(self) -> "FaceSettings":
        if not self.refine and (not self.consensus or self.consensus_every > 1):
            raise ValueError("without refine, consensus must be true and consensus_every 1")
        return self


class Config(Section):
    """Every setting of an analysis. It cannot be changed once made.

    Args:
        source: A shipped config's name or a TOML file.
        **changes: Keys and tables as that file would have them, as in `Config("fast", head={"side": "left"})`.

    Raises:
        GpufaceError: The file cannot be read, a key is unknown, or a value is out of range.
    """

    model: Path | None = None
    eight_bit: bool = Field(validation_alias=AliasChoices("half_precision", "eight_bit"))  # the first is 0.1's name
    deblock_b_frames: bool = True
    view: ViewSettings
    head: HeadSettings
    face: FaceSettings
    events: EventSettings = EventSettings()
    coding: CodingNames = Field({}, exclude=True)  # it changes no result

    def __init__(self, source: str | Path = "default", /, **changes: Any) -> None:
        try:
            super().__init__(**_laid_over(_settings(source), _in_lower_case(changes), Path()))
        except ValidationError as error:
            raise GpufaceError(f"config {source}: {_explain(error)}") from None

    # `model_validate` reads stored settings as they are, and must not lay them over today's defaults.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @property
    def model_path(self) -> Path:
        return self.model or MODEL


def load_config(source: str | Path | Config = "default") -> Config:
    return source if isinstance(source, Config) else Config(source)


def provenance(config: Config, model_hash: str) -> dict[str, Any]:
    """What a table records of the release, model and settings that made it."""
    return {
        "format_version": FORMAT_VERSION,
        "gpuface_version": VERSION,
        "model_hash": model_hash,
        "config": config.model_dump(mode="json"),
    }


def _settings(source: str | Path) -> dict[str, Any]:
    """A shipped config by name, or a TOML file whose keys replace those of the config that it `extends`."""
    shipped = {path.stem: path for path in sorted(CONFIGS.glob("*.toml"))}
    name = str(source).lower()
    path = shipped.get(name, Path(source))
    if not path.is_file():
        raise GpufaceError(f"config {str(source)!r} is neither a file nor one of {', '.join(shipped)}")
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise GpufaceError(f"config {path} is over the limit of {MAX_CONFIG_BYTES >> 20} MB")
    try:
        settings = _in_lower_case(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (UnicodeDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise GpufaceError(f"config {path} is not valid UTF-8 TOML: {error}") from None
    if name == "default":
        return settings
    base = str(settings.pop("extends", "default")).lower()
    if base not in shipped:
        raise GpufaceError(f"config {path}: extends is {base!r}, but must be one of {', '.join(shipped)}")
    return _laid_over(_settings(base), settings, path.parent)


def _laid_over(base: dict[str, Any], changes: dict[str, Any], folder: Path) -> dict[str, Any]:
    merged = dict(base)
    if "half_precision" in changes:
        del merged["eight_bit"]
    for key, value in changes.items():
        if key in FILE_KEYS and isinstance(value, str | Path):
            value = (folder / Path(value).expanduser()).resolve()
        if key in EVENT_KEYS:
            key, value = "events", {key: value}
        is_table = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if is_table else value
    return merged


def _in_lower_case(table: dict[str, Any], section: str = "") -> dict[str, Any]:
    """Keys, and the words inside sections. Paths and the names of zones stay as they were typed."""
    if len({key.lower() for key in table}) < len(table):
        raise GpufaceError(f"config keys differ only in letter case among: {', '.join(table)}")
    lowered = {}
    for key, value in table.items():
        if isinstance(value, dict):
            value = _in_lower_case(value, "zone" if section == "zones" else key.lower())
        elif isinstance(value, str) and section:
            value = value.lower()
        lowered[key if section == "zones" else key.lower()] = value
    return lowered


def _explain(error: ValidationError) -> str:
    problem = error.errors()[0]
    key = ".".join(map(str, problem["loc"]))
    if key.startswith(tuple(f"events.{name}" for name in EVENT_KEYS)):
        key = key.removeprefix("events.")
    if problem["type"] == "value_error":
        return f"in [{key}], {problem['ctx']['error']}"
    if problem["type"] == "missing":
        return f"{key} is missing"
    if problem["type"] != "extra_forbidden":
        return f"{key} is {problem['input']!r}: {problem['msg']}"
    close = difflib.get_close_matches(key, _known_keys(), n=1)
    return f"unknown key {key}" + (f"; did you mean {close[0]}?" if close else "")


def _known_keys() -> list[str]:
    keys = [*Config.model_fields, *EVENT_KEYS]
    for section, field in Config.model_fields.items():
        keys += [f"{section}.{name}" for name in getattr(field.annotation, "model_fields", ())]
    return keys
