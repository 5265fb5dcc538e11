"""A workspace is a folder with git, DVC, the pipeline and its settings."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from sdrsic.api.arguments import Place, Scale, without_none

if TYPE_CHECKING:
    from sdrsic.workspace.forecast import Pending


class Workspace:
    """This opens the workspace in ``folder``. Each method does what the command of its name does, from any directory.

    A method that changes the workspace first upgrades it, if an earlier release made it.
    """

    def __init__(self, folder: Place = ".") -> None:
        self.folder = Path(folder).absolute()

    def __repr__(self) -> str:
        return f"Workspace({str(self.folder)!r})"

    @classmethod
    def init(cls, folder: Place) -> Self:
        """Make a workspace in a new or empty folder. It runs a generated demo until data is added."""
        from sdrsic.workspace.create import create_workspace

        create_workspace(Path(folder))
        return cls(folder)

    @property
    def grid(self) -> dict[str, Any]:
        """Return the ``grid`` block of params.yaml, with the names of its ``runs``."""
        from sdrsic.workspace.grid import Grid

        grid = Grid.read(self.folder)
        return grid.model_dump() | {"runs": [run.name for run in grid.runs()]}

    @property
    def missing(self) -> list[str]:
        """Return the grid's datasets and corpora that have not been added on this machine."""
        from sdrsic.workspace.find import missing_data

        return missing_data(self.folder)

    def add(
        self,
        name: str,
        path: Place,
        *,
        corpus: bool = False,
        bands: Sequence[int] | None = None,
        scale: Scale | None = None,
        nodata: float | None = None,
        **reading: Any,
    ) -> dict[str, Any]:
        """Check and link a dataset, or a headline ``corpus``, and list it in the grid.

        ``reading`` takes the other settings of a dataset, such as ``image_column`` or ``split``. Returns its ``name``,
        its ``size`` in images or training pairs, and a sentence that says what it ``holds``.
        """
        from sdrsic.data.dataset import DatasetSettings
        from sdrsic.workspace.adding import add_source
        from sdrsic.workspace.upgrade import upgrade

        imagery = without_none(bands=bands, scale=scale, nodata=nodata)
        settings = DatasetSettings.parse(without_none(**reading, imagery=imagery or None), "", Path("add()"))
        upgrade(self.folder)
        added = add_source(self.folder, name, Path(path), corpus, settings.model_dump(exclude_unset=True))
        return {"name": name, **added._asdict()}

    def download(
        self, name: str, *, to: Place | None = None, mirror: Place | None = None, alias: str | None = None
    ) -> dict[str, Any]:
        """Fetch a public dataset or corpus into the folder ``to``, and then ``add`` it under its name or an ``alias``.

        ``mirror`` is an address or a folder that holds the published files as NAME/FILE.
        """
        from sdrsic.data.downloads import fetch_and_unpack, find_download, parse_mirror
        from sdrsic.workspace.adding import require_addable
        from sdrsic.workspace.paths import DOWNLOADS

        source, store = find_download(name), Path(to or self.folder / DOWNLOADS)
        alias, corpus = alias or source.corpus or name, source.corpus is not None
        require_addable(self.folder, alias, store / name, corpus)
        return self.add(alias, fetch_and_unpack(source, store, parse_mirror(mirror)), corpus=corpus)

    def download_weights(self) -> dict[str, Path]:
        """Fetch the weights that the grid needs, for use without a network, and return each network's file.

        In a folder that is not a workspace, fetch those of the ready model's encoder.
        """
        from sdrsic.runtime.params import PARAMS
        from sdrsic.workspace.adding import fetch_ready_weights, fetch_weights

        return fetch_weights(self.folder) if (self.folder / PARAMS).exists() else {"ready": fetch_ready_weights()}

    def preset(self, name: str, *, datasets: Sequence[str] = (), encoders: Sequence[str] = ()) -> dict[str, Any]:
        """Set the grid to one of the papers' experiments, or to the recommended recipe, and return the new grid."""
        from sdrsic.workspace.presets import apply_preset
        from sdrsic.workspace.upgrade import upgrade

        upgrade(self.folder)
        apply_preset(self.folder, name, datasets, encoders)
        return self.grid

    def repro(self, *arguments: str, check_content: bool = False) -> None:
        """Run the stages that are out of date, and raise ``SdrsicError`` if one fails.

        ``arguments`` go to `dvc repro`. ``check_content`` reads every file of the datasets again, which is needed only
        on a disk that does not record when a file was last changed in place, such as exFAT.
        """
        from sdrsic.workspace.repro import reproduce

        reproduce(self.folder, arguments, check_content)

    def pending(self, *arguments: str, check_content: bool = False) -> list["Pending"]:
        """Return what ``repro`` would run, as `sdrsic repro --dry` lists it, and change no tracked file.

        Each entry has the ``stage`` and the ``reason``. One that is not ``certain`` follows a stage that may well
        write the same bytes as before, and is then skipped.
        """
        from sdrsic.workspace.repro import dry_run

        return dry_run(self.folder, arguments, check_content)

    def features(self, dataset: str, encoder: str, split: str, *, cells: bool = False) -> dict[str, Any]:
        """Return the cached features of a dataset's ``train``, ``val`` or ``test`` split, for code of your own.

        The result has the ``images``' names, their ``features`` as one tensor, and each one's tokenized ``captions``,
        all in the same order. With ``cells``, it also has the encoder's grid, as (images, cells, channels).
        """
        from sdrsic.workspace.cached import read_split

        return read_split(self.folder, dataset, encoder, split, cells)

    def results(self) -> str:
        """Return the tables of test scores with which `sdrsic repro` ends."""
        import os

        from sdrsic.report.terminal import results_text
        from sdrsic.runtime.errors import own_command
        from sdrsic.runtime.params import param
        from sdrsic.workspace.grid import Grid

        root = Path(os.path.relpath(self.folder))
        return "\n".join(results_text(Grid.read(root), param("metrics", root=root), own_command(), root))
