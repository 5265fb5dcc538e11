"""An upgrade brings a workspace's dvc.yaml and params.yaml up to the installed release.

dvc.lock is left alone. It records the fingerprint of the code that made each result, so DVC reruns exactly the stages
whose code has changed. The workspace keeps a copy of the dvc.yaml that it was given, from which the user's edits can be
told and carried over.
"""

from pathlib import Path
from typing import Any

from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import read_json, require_format, write_text
from sdrsic.runtime.params import PARAMS, PIPELINE_FILE, read_yaml
from sdrsic.runtime.progress import say
from sdrsic.workspace.grid import Grid
from sdrsic.workspace.links import PIPELINE, is_link, link, link_code, target_of
from sdrsic.workspace.params import dataset_block, edit_yaml, refill
from sdrsic.workspace.paths import CURVES, METRICS, MODELS, PREVIOUS, RAW, UNPACKED

FORMAT = 3  # `sdrsic_format` in dvc.yaml
GIVEN = Path(".sdrsic/pipeline.yaml")
LATEST = PIPELINE / PIPELINE_FILE
ABSENT = object()


def upgrade(root: Path) -> None:
    """Upgrade the workspace if it needs it. Each step can be repeated, so an upgrade that is cut off goes on."""
    version = format_of(root)
    link_code(root)
    merged = _merged_pipeline(root) if _has_earlier_pipeline(root) else None  # a clash stops before any change
    if version < FORMAT and not merged:
        raise SdrsicError(f"{PIPELINE_FILE} is an earlier release's. Commit it, and copy {LATEST} over it.")
    _add_dataset_blocks(root)
    _move_tuning_into_models(root)
    _link_packed_sources(root)
    if merged:
        _add_new_params(root)
        _remove_csv_curves(root)
        _write_pipeline(root, merged)
    if version < FORMAT:
        say(
            "This release reads and resizes images differently, so the next run extracts features and trains again. "
            f"Each model in {MODELS} stays usable until its successor is whole, and then moves to {PREVIOUS}. "
            "Commit that run's results before you change a setting, so that a diff shows only your change."
        )


def is_outdated(root: Path) -> bool:
    return format_of(root) < FORMAT or _has_earlier_pipeline(root) or _has_tuned_family(read_yaml(root / PARAMS))


def format_of(root: Path) -> int:
    """Return the workspace's format version, and refuse that of a later release."""
    blocks = [block for block in read_yaml(root / PIPELINE_FILE).get("vars", []) if isinstance(block, dict)]
    version: Any = next((block["sdrsic_format"] for block in blocks if "sdrsic_format" in block), None)
    require_format(PIPELINE_FILE, version, FORMAT)
    return int(version)


def _has_earlier_pipeline(root: Path) -> bool:
    """Tell whether dvc.yaml is an earlier release's. It never is in a checkout, or beside a user's copy of the code."""
    has_own_code = (root / "sdrsic").exists() and not is_link(root, Path("sdrsic"))
    return (root / GIVEN).exists() and not has_own_code and (root / GIVEN).read_bytes() != LATEST.read_bytes()


def _merged_pipeline(root: Path) -> dict[str, Any]:
    """Return this release's pipeline with the user's edits. A stage that the release has retired is dropped."""
    given, ours, theirs = read_yaml(root / GIVEN), read_yaml(root / PIPELINE_FILE), read_yaml(LATEST)
    for retired in given["stages"].keys() - theirs["stages"].keys():
        ours["stages"].pop(retired, None)
    return dict(_merged(given, ours, theirs, ""))


def _merged(given: Any, ours: Any, theirs: Any, where: str) -> Any:
    """Merge three ways: take the release's value, and make the changes that the user made to the value given."""
    if ours in (given, theirs):
        return theirs
    if theirs == given:
        return ours
    if all(isinstance(side, dict) for side in (given, ours, theirs)):
        sides = {key: [side.get(key, ABSENT) for side in (given, ours, theirs)] for key in theirs | ours}
        values = {key: _merged(one, two, three, f"{where}.{key}") for key, (one, two, three) in sides.items()}
        return {key: value for key, value in values.items() if value is not ABSENT}
    if all(isinstance(side, list) for side in (given, ours, theirs)):
        added = [item for item in ours if item not in given and item not in theirs]
        return [item for item in theirs if item in ours or item not in given] + added
    raise SdrsicError(
        f"{PIPELINE_FILE} has edits that clash with this release's pipeline, under {where[1:]}. "
        f"Undo those ({GIVEN} is the file as it was given), run this again, and then make them anew."
    )


def _write_pipeline(root: Path, merged: dict[str, Any]) -> None:
    theirs, text = read_yaml(LATEST), LATEST.read_text(encoding="utf-8")
    if merged == theirs:
        write_text(root / PIPELINE_FILE, text)
    else:
        with edit_yaml(root / PIPELINE_FILE, start=LATEST) as pipeline:  # what the user left alone keeps its layout
            for name in theirs["stages"].keys() - merged["stages"].keys():
                del pipeline["stages"][name]
            for name, stage in merged["stages"].items():
                if stage != theirs["stages"].get(name):
                    pipeline["stages"][name] = stage
            pipeline.update(
                {key: block for key, block in merged.items() if key != "stages" and block != theirs.get(key)}
            )
    write_text(root / GIVEN, text)
    say(f"Updated {PIPELINE_FILE} for this release of sdrsic, keeping your edits. Commit it with {GIVEN}.")


def _add_dataset_blocks(root: Path) -> None:
    """Add an empty block for each dataset of the grid that has none, since DVC needs one."""
    match read_yaml(root / PARAMS):
        case {"grid": {"datasets": list(names)}, **others}:
            blocks = others["datasets"] if isinstance(others.get("datasets"), dict) else {}
            if lacking := [name for name in names if isinstance(name, str) and blocks.get(name) is None]:
                with edit_yaml(root / PARAMS) as params:
                    for name in lacking:
                        dataset_block(params, name)
                say(f"Added {', '.join(f'datasets.{name}' for name in lacking)} to {PARAMS}.")


def _add_new_params(root: Path) -> None:
    """Add the blocks and families that the new dvc.yaml needs. A new family starts empty, so it trains no model."""
    ours, latest = read_yaml(root / PARAMS), read_yaml(PIPELINE / PARAMS)
    blocks = {name: block for name, block in latest.items() if name not in ours}
    families = [name for name in latest["grid"]["models"] if name not in ours["grid"]["models"]]
    if blocks or families:
        with edit_yaml(root / PARAMS) as params:
            params.update(blocks)
            params["grid"]["models"].update({name: type(latest["grid"]["models"][name])() for name in families})
            for name in (name for family in families for name in latest["grid"]["models"][family]):
                params["models"].setdefault(name, latest["models"][name])
        say(f"Added {', '.join([*blocks, *(f'grid.models.{name}' for name in families)])} to {PARAMS}.")


def _remove_csv_curves(root: Path) -> None:
    """Remove the curves that format 2 kept as CSV files, for the runs whose next training writes them anew.

    DVC would have deleted them before that training, but it does not know of an output that has been renamed.
    """
    grid = Grid.read(root)
    captioners = [CURVES / f"{run.name}.csv" for run in grid.trained_runs()]
    for path in [*captioners, *(METRICS / "summarizers" / f"{corpus}.csv" for corpus in grid.corpora)]:
        (root / path).unlink(missing_ok=True)


def _has_tuned_family(params: dict[str, Any]) -> bool:
    match params:
        case {"tuning": _} | {"grid": {"models": {"tuned": _}}}:
            return True
    return False


def _move_tuning_into_models(root: Path) -> None:
    """Make each model of format 2's `tuned` family a plain one, with its top-level `tuning` block as its own."""
    if not _has_tuned_family(values := read_yaml(root / PARAMS)):
        return
    tuned, blocks = values["grid"]["models"].get("tuned") or [], values.get("tuning") or {}
    with edit_yaml(root / PARAMS) as params:
        families, models = params["grid"]["models"], params["models"]
        refill(families["plain"], dict.fromkeys([*families["plain"], *tuned]))
        for name in (name for name in tuned if name in models):
            if models[name].anchor.value:  # other models are built on this block, and must not inherit the tuning
                models[name] = dict(models[name])
            models[name]["tuning"] = blocks.get(name) or {}
        families.pop("tuned", None)
        params.pop("tuning", None)
    say(f"Removed grid.models.tuned and the top-level `tuning` from {PARAMS}: a model has its own `tuning`.")
    for name in tuned:
        say(f"  {name} is now under grid.models.plain, with its settings in models.{name}.tuning.")
    for name in (name for name in blocks if blocks[name] and name not in tuned):
        say(f"  tuning.{name} was not in use. To use it, add `tuning: {blocks[name]}` to models.{name}.")


def _link_packed_sources(root: Path) -> None:
    """Point a Parquet dataset's link at the user's files, so that DVC sees them change. Format 1 linked the images."""
    for record in (root / UNPACKED).glob("*.json"):
        source, dataset = Path(read_json(record)["source"]), record.stem
        if source.is_dir() and target_of(root, RAW / dataset) == (root / UNPACKED / dataset).resolve():
            link(root, RAW / dataset, source)
