"""Hydra's override grammar: smoothing its edges, and wording its errors."""

import re
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException, OverrideParseException

from braidseg.errors import UserError, first_line, require, suggest
from braidseg.runs.catalogue import CONF
from braidseg.runs.text_values import as_override, read_values

PATH_KEYS = (
    *("data.root", "data.images", "data.masks", "data.unlabelled"),
    *("out", "init", "teacher", "pretrained", "model.slow_weights"),
)
ONLY_FOR_TRAINING = ("size", "workers", "unlabelled")
# Whatever a `_target_` or Lightning's Trainer takes is a key; those are checked later.
OPEN_KEYS = r"\+*(model|trainer|callbacks|logger|recipe\.(loss|optimiser|schedule))(\.|=\{)"
MISTAKES = {
    r"\+*callbacks\._target_=": "Give each callback a name: callbacks.NAME._target_=module.Class.",
    r"\+*recipe\.augment\.\D": "Give a list: recipe.augment=[{_target_:albumentations.Blur,p:1}].",
}
OPTUNA = "hydra/sweeper=optuna"
SEARCH = {"hydra.sweeper.direction": "maximize", "hydra.sweeper.sampler.seed": "0"}


def prepare(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Splits a command line into Hydra's flags and its overrides."""
    overrides = [word for word in arguments if re.match(r"[^-].*=|~", word)]
    flags = [word for word in arguments if word not in overrides]
    if OPTUNA in overrides:
        require("optuna", "optuna")
        flags = ["-m", *(flag for flag in flags if flag not in ("-m", "--multirun"))]
        given = {override.partition("=")[0] for override in overrides}
        overrides += [f"{key}={value}" for key, value in SEARCH.items() if key not in given]
    is_sweep = bool({"-m", "--multirun"} & set(flags))
    is_own = any(re.match(r"\+*model(\.|=\{\s*)_target_", override) for override in overrides)
    is_named = any(re.match(r"\+*model=[^{]", override) for override in overrides)
    prepared = ["model=own"] if is_own and not is_named else []
    for override in overrides:
        for pattern, advice in MISTAKES.items():
            if re.match(pattern, override):
                raise UserError(f"{override} does not fit. {advice}")
        if override.startswith("hydra/launcher=submitit"):
            require("submitit", "slurm")
        quoted = _quoted(override, is_sweep)
        prepared.append(f"++{quoted.lstrip('+')}" if re.match(OPEN_KEYS, override) else quoted)
    return flags, prepared


def _quoted(override: str, is_sweep: bool) -> str:
    """Hydra's grammar refuses brackets and accents, which folder names have."""
    key, _, value = override.partition("=")
    is_plain = re.fullmatch(r"[\w./-]*", value, re.ASCII) or value[0] in "'\""
    if not _is_path(key, value):
        return as_override(key, values) if (values := read_values(key, value)) else override
    if is_plain:
        return override
    paths = value.split(",") if is_sweep and not Path(value).exists() else [value]
    return f"{key}=" + ",".join("'" + path.rstrip("\\").replace("'", "\\'") + "'" for path in paths)


def _is_path(key: str, value: str) -> bool:
    is_list = key == "data.masks" and value.startswith("[") and value.endswith("]")
    return key in PATH_KEYS and not is_list


def data_overrides(arguments: list[str]) -> dict[str, Any]:
    """`data.KEY=VALUE` words, for the commands that are not Hydra apps."""
    values = {}
    for word in arguments:
        if not re.match(r"data\.\w+=", word):
            raise UserError(f"{word} is not a data.KEY=VALUE override, such as data.ignore=[3].")
        key, _, text = word.partition("=")
        if not _is_path(key, text) and len(given := read_values(key, text) or []) == 1:
            values[key.removeprefix("data.")] = given[0]
            continue
        try:
            override = OverridesParser.create().parse_override(_quoted(word, False))
        except HydraException as error:
            raise UserError(explain(error)) from None
        if override.is_sweep_override():
            raise UserError(f"{word}: put several values in brackets, as in data.ignore=[3,4].")
        values[override.key_or_group.removeprefix("data.")] = override.value()
    return {k: v for k, v in values.items() if k not in ONLY_FOR_TRAINING}


def explain(error: Exception, sweep: str = "Add -m to sweep them, or brackets for a list.") -> str:
    text = str(error)
    if isinstance(error, MissingConfigException):
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        # Hydra offers none for a name in a list.
        if options := error.options or [path.stem for path in CONF.glob(f"{group or '-'}/*.yaml")]:
            return f"There is no {group}={name}. {suggest(name, options)}"
    if isinstance(error, OverrideParseException):
        return f"{error.override} cannot be parsed. Put quotes around text with special characters."
    if match := re.search(r"Could not override '([^']+)'", text):
        return f"There is no key {match[1]}. {suggest(match[1], _known_keys())}"
    if match := re.search(r"Ambiguous value for argument '\+*([^']+)'", text):
        return f"{match[1]} has several values. {sweep}"
    return first_line(error)


def _known_keys() -> set[str]:
    keys = {folder.name for folder in CONF.iterdir() if folder.is_dir()}
    for path in (CONF / "train.yaml", *CONF.glob("recipe/*.yaml"), *CONF.glob("logger/*.yaml")):
        prefix = "" if path.parent == CONF else f"{path.parent.name}."
        for key, value in yaml.safe_load(path.read_bytes()).items():
            inner = value if isinstance(value, dict) else {}
            keys |= {prefix + key, *(f"{key}.{name}" for name in inner)}
    return keys
