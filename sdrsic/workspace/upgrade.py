"""Bringing a workspace up to the installed release: its dvc.yaml, its params.yaml and its lock.

The workspace keeps the dvc.yaml that it was given, so the user's edits can be carried over to a later one.
"""

import hashlib
import io
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from sdrsic.formats.workspace import (
    CODE,
    FORMAT,
    FOUND,
    MODELS,
    NOTHING_UNPACKED,
    RAW,
    TRAINED,
    UNPACKED,
    UNPACKED_MARKS,
    Grid,
    settings_file,
    settings_text,
)
from sdrsic.runtime.dvc import LOCK, locked_stages, run_dvc
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import PARTIAL, read_json, require_format, write_text
from sdrsic.runtime.fingerprints import fingerprint
from sdrsic.runtime.params import PARAMS, PIPELINE_FILE, param, read_yaml
from sdrsic.runtime.progress import say
from sdrsic.workspace.links import PIPELINE, is_link, link, target_of
from sdrsic.workspace.params import dataset_block, edit_yaml

GIVEN = Path(".sdrsic/pipeline.yaml")
# The stages whose results outlive an upgrade from version 1. Those after them are quick, and run again.
TRAINING = ("train_plain", "train_tuned", "tune", "train_guided", "train_topic", "train_retrieval")
KEPT = ("demo", "ingest", "tokenize", "extract", "topics", "pretrain", "summarize", "thumbnails", *TRAINING)
ABSENT = object()

Entry = dict[str, Any]  # a stage's record in dvc.lock


def upgrade() -> None:
    """Each step can be repeated, so an upgrade that is cut off goes on."""
    require_format(PIPELINE_FILE, _version(), FORMAT)
    _add_dataset_blocks()
    # A checkout, or a workspace with a copy of the code, has the dvc.yaml that belongs to that code.
    latest = PIPELINE / PIPELINE_FILE
    if GIVEN.exists() and is_link(Path(), Path("sdrsic")) and GIVEN.read_bytes() != latest.read_bytes():
        _merge_pipeline(latest)
    if _version() < FORMAT:
        raise SdrsicError(f"{PIPELINE_FILE} is an earlier release's. Commit it, and copy {latest} over it.")
    if old := _version_1_entries():
        _upgrade_lock(old)
    _copy_trained_models()
    _link_packed_sources()


def require_upgraded() -> None:
    """Plain `dvc repro` would make an earlier release's features and models again."""
    require_format(PIPELINE_FILE, _version(), FORMAT)
    if _version() < FORMAT or _version_1_entries():
        raise SdrsicError("This workspace is from an earlier release. Run `sdrsic repro`, which keeps its work.")


def _version() -> Any:
    blocks = [block for block in read_yaml(PIPELINE_FILE).get("vars", []) if isinstance(block, dict)]
    return next((block["sdrsic_format"] for block in blocks if "sdrsic_format" in block), None)


def _merge_pipeline(latest: Path) -> None:
    theirs = read_yaml(latest)
    merged = _merged(read_yaml(GIVEN), read_yaml(PIPELINE_FILE), theirs, "")
    _add_new_params()
    if merged == theirs:
        write_text(PIPELINE_FILE, latest.read_text(encoding="utf-8"))
    else:
        with edit_yaml(PIPELINE_FILE, start=latest) as pipeline:  # what the user has not changed keeps its layout
            for name in theirs["stages"].keys() - merged["stages"].keys():
                del pipeline["stages"][name]
            for name, stage in merged.pop("stages").items():
                if stage != theirs["stages"].get(name):
                    pipeline["stages"][name] = stage
            pipeline.update({name: block for name, block in merged.items() if block != theirs.get(name)})
    write_text(GIVEN, latest.read_text(encoding="utf-8"))
    say(f"Updated {PIPELINE_FILE} for this release of sdrsic, keeping your edits. Commit it with {GIVEN}.")


def _merged(given: Any, ours: Any, theirs: Any, where: str) -> Any:
    """A three-way merge: the release's value, with the changes that the user made to the one that they were given."""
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


def _add_dataset_blocks() -> None:
    """DVC needs a block for each dataset of the grid, even an empty one."""
    ours = read_yaml(PARAMS)
    blocks = ours["datasets"] if isinstance(ours.get("datasets"), dict) else {}
    if lacking := [name for name in ours["grid"]["datasets"] if blocks.get(name) is None]:
        with edit_yaml(PARAMS) as params:
            for name in lacking:
                dataset_block(params, name)
        say(f"Added {', '.join(f'datasets.{name}' for name in lacking)} to {PARAMS}.")


def _add_new_params() -> None:
    """DVC needs every block and family that dvc.yaml names. A new family starts empty, so no new model is trained."""
    ours, latest = read_yaml(PARAMS), read_yaml(PIPELINE / PARAMS)
    blocks = {name: block for name, block in latest.items() if name not in ours}
    families = [name for name in latest["grid"]["models"] if name not in ours["grid"]["models"]]
    if blocks or families:
        with edit_yaml(PARAMS) as params:
            params.update(blocks)
            params["grid"]["models"].update({name: type(latest["grid"]["models"][name])() for name in families})
            for name in (name for family in families for name in latest["grid"]["models"][family]):
                params["models"].setdefault(name, latest["models"][name])
        say(f"Added {', '.join([*blocks, *(f'grid.models.{name}' for name in families)])} to {PARAMS}.")


# From version 1 of the lock, whose stages depended on files of code and on all of a model's settings. Each record keeps
# the hashes of its data, so what was out of date still is, and neither the images nor the features need be here.


def _version_1_entries() -> dict[str, Entry]:
    if not LOCK.exists() or b"sdrsic/core" not in LOCK.read_bytes():
        return {}
    names = {*read_yaml(PIPELINE / PIPELINE_FILE)["stages"], "decoders"}
    return {
        name: entry
        for name, entry in locked_stages().items()
        if _stage(name) in names and any(dep["path"] == "sdrsic/core" for dep in entry.get("deps", []))
    }


def _upgrade_lock(old: dict[str, Entry]) -> None:
    stages = {name: stage.get("do", stage) for name, stage in read_yaml(PIPELINE / PIPELINE_FILE)["stages"].items()}
    kept = {name: entry for name, entry in old.items() if _stage(name) in KEPT}
    _write_selections(_upgrade_training(kept))
    for dataset in [name.partition("@")[2] for name in kept if _stage(name) == "ingest"]:
        ingest, mark = kept[f"ingest@{dataset}"], _hashed(UNPACKED_MARKS / dataset, NOTHING_UNPACKED)
        kept[f"unpack@{dataset}"] = ingest | {"cmd": f"python -m stages.unpack {dataset}", "outs": [mark]}
        ingest["deps"] = [mark, *(dep for dep in ingest["deps"] if not dep["path"].startswith(".work/"))]
    others = {name: entry for name, entry in locked_stages().items() if name not in old}
    for name in (name for name in others if _stage(name) in ("find_code", "find_dataset", "find_corpus")):
        others[name]["outs"] = [_hashed(Path(out["path"]), FOUND) for out in others[name]["outs"]]

    text, yaml = io.StringIO(), YAML()
    yaml.representer.ignore_aliases = lambda _: True
    upgraded = {name: _with_new_code(entry, stages[_stage(name)]) for name, entry in kept.items()}
    yaml.dump({"schema": "2.0", "stages": upgraded | others}, text)
    write_text(LOCK, text.getvalue())
    _copy_trained_models()
    # A plain `dvc repro` deletes a stage's outputs before it finds that the stage cannot run.
    outputs = (out["path"] for entry in kept.values() for out in entry["outs"])
    if any(path.startswith("data/") and not Path(path).exists() for path in outputs):
        run_dvc(["checkout", "--quiet", "--allow-missing", *sorted(KEPT)])
    say(f"Upgraded {LOCK}, keeping the features and trained models. Commit it with {PARAMS}.")


def _stage(name: str) -> str:
    return name.partition("@")[0]


def _upgrade_training(entries: dict[str, Entry]) -> dict[str, dict[str, Any]]:
    """Change the training records in place. Returns the search that selected each model's epoch."""
    runs, selections = {run.name for run in Grid.of(param("grid")).runs()}, {}
    names = [name for name in entries if _stage(name) in TRAINING]
    for name in sorted(names, key=lambda name: name.partition("@")[2] in runs):  # the grid's runs have the last word
        entry, run = entries[name], name.partition("@")[2]
        try:
            selections.update(_part_settings(entry))
        except SdrsicError:
            if run in runs:
                raise
            del entries[name]  # it has left the grid, and its own decoder has gone
        for out in (out for out in entry["outs"] if out["path"] == (MODELS / run).as_posix()):
            out["path"] = (TRAINED / run).as_posix()
        if _stage(name) == "train_retrieval":  # it did not depend on the vocabulary
            tokens = entries.get(f"tokenize@{entry['cmd'].split()[3]}", {}).get("outs", [])
            entry["deps"] += [out for out in tokens if out["path"].endswith("/vocabulary.json")]
    return selections


def _write_selections(selections: dict[str, dict[str, Any]]) -> None:
    """One at a time, since a block may inherit another's through a YAML merge key."""
    for model in param("models"):
        if model in selections and param("models", model).get("selection", {}) != selections[model]:
            with edit_yaml(PARAMS) as params:
                params["models"][model]["selection"] = selections[model]


def _part_settings(entry: Entry) -> dict[str, dict[str, Any]]:
    """Make a training record depend on its training settings alone. Returns the search that selected its epoch."""
    from sdrsic.models import part_settings

    locked = entry["params"][PARAMS.name]
    name = next(key for key in locked if key.startswith("models."))
    model, block = name.removeprefix("models."), locked.pop(name)
    search = part_settings(model, block)["search"]
    default = part_settings(model, {key: value for key, value in block.items() if key not in search})["search"]
    selection = {key: value for key, value in search.items() if value != default[key]}
    selection = {key: value for key, value in selection.items() if key not in ("consensus", "stress")}
    training = part_settings(model, block | {"selection": selection})["training"]
    if training["decoder"]:
        training["decoder"] = next(dep["md5"] for dep in entry["deps"] if dep["path"].startswith("data/decoders/"))
    entry["deps"].append(_hashed(settings_file(model, "training"), settings_text(training)))
    return {model: selection}


def _copy_trained_models() -> None:
    """A version 1 model folder was the output of training. It stays where it is, and a copy becomes that output.

    A clone that is given an upgraded lock by git needs the copy too.
    """
    for about in MODELS.glob("[!.]*/model.json"):
        trained = TRAINED / about.parent.name
        with suppress(SdrsicError):  # a damaged one is trained again
            if not trained.exists() and read_json(about).get("format") == 1:
                scratch = trained.with_name(f".{trained.name}{PARTIAL}")
                shutil.copytree(about.parent, scratch, dirs_exist_ok=True).rename(trained)


def _link_packed_sources() -> None:
    """A dataset's link leads to the user's Parquet files, so that DVC sees them change, and not to their images."""
    for record in UNPACKED.glob("*.json"):
        source, dataset = Path(read_json(record)["source"]), record.stem
        if source.is_dir() and target_of(Path(), RAW / dataset) == (UNPACKED / dataset).resolve():
            link(Path(), RAW / dataset, source)


def _with_new_code(entry: Entry, stage: dict[str, Any]) -> Entry:
    deps = [
        _hashed(Path(dep["path"]), FOUND) if dep["path"].startswith(".work/found/") else dep
        for dep in entry["deps"]
        if not dep["path"].startswith(("sdrsic/", "stages/", "data/decoders/", ".work/found-code"))
    ]
    for path in map(Path, stage["deps"]):
        if path.parent == CODE:
            deps.append(_hashed(path, fingerprint(path.name)))
        elif path.parts[0] == "stages":
            deps.append(_hashed(path, path.read_bytes().decode()))
    return entry | {"deps": deps}


def _hashed(path: Path, text: str) -> dict[str, Any]:
    """The record of a file that will have this text."""
    digest = hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()
    return {"path": path.as_posix(), "hash": "md5", "md5": digest, "size": len(text.encode())}
