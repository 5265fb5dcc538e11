"""Matching the files at the given paths with those that an index holds: which are unchanged, moved, new or missing.

A file is known by its content. Rows go only when a new version of their file has rows, or when the user asks.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from sdrsic.imagery.plan import Source, find_imagery
from sdrsic.imagery.sources import is_url
from sdrsic.indexing.manifest import Manifest, absolute, exists
from sdrsic.indexing.parts import File, Part, Span
from sdrsic.indexing.version1 import version_of
from sdrsic.inference.loop import Failures
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.files import read_json, write_json
from sdrsic.runtime.progress import say

if TYPE_CHECKING:
    from sdrsic.indexing.update import Request

STAMPS = "stamps.json"  # each file's content by its size, times and inode, which spares reading it again


class Inventory:
    """This works out, at the start of an update, which files are new, unchanged, moved or missing."""

    def __init__(self, asked: "Request", manifest: Manifest | None, parts: Sequence[Part], failures: Failures) -> None:
        self._folder, self._stamps, spans = asked.folder, dict[str, str](), _spans_by_file(parts)
        paths = list(map(absolute, asked.paths))
        # Where each stored file is now. An image has two versions while its update is unfinished.
        self._names = {file: manifest.locate(file.image, asked.folder) for file in spans if manifest}
        self.sources, searched = self._find(paths, failures)
        self.contents = self._identify(failures)
        unseen = set(self._names.values()) - self.sources.keys()
        absent = {name for name in unseen if _is_under(name, searched) or not exists(name)}
        without_features = {span.file for part in parts if len(part) and not part.has_features for span in part.spans}
        self._moved = self._follow_moves(absent, without_features)

        self._done = self._by_version(spans)
        self.unfinished = [name for name, content in self.contents.items() if not _is_whole(self._done[name][content])]
        self._missing = absent.intersection(self._names.values())
        self._removed = {name for name in self._missing if asked.prune and (not paths or _is_under(name, searched))}
        self.lacks_all = not self.sources and self._missing == set(self._names.values())
        if kept := sorted(self._missing - self._removed):
            say(f"These files are missing, and their rows are kept until you give --prune: {some(kept)}.")
        dated = [file for file, name in self._names.items() if name in self.contents or not paths]
        self.dates = dict.fromkeys([*map(File._make, self.contents.items()), *dated], asked.date) if asked.date else {}

    def _find(self, paths: Sequence[str], failures: Failures) -> tuple[dict[str, Source], list[str]]:
        """Return the sources by name, and the paths of which all the imagery is now known.

        A path that holds nothing is no error if it once did, since its drive may only be unmounted.
        """
        sources, searched = dict[str, Source](), []
        for path in paths:
            found = find_imagery([path], [self._folder])
            found.say_left_out()
            sources |= {as_stored(source.name): source for source in found.sources}
            is_empty = not (found.sources or is_url(path) or Path(path).is_file())
            if is_empty and not any(_is_under(name, [path]) for name in self._names.values()):
                raise SdrsicError(found.errors[0] if found.errors else f"{path} holds no imagery.")
            searched += [path] * (is_empty or not found.errors)
            for error in [] if is_empty else found.errors:
                failures.add(error, error)
        return sources, searched

    def _identify(self, failures: Failures) -> dict[str, str]:
        """Return each source's content hash. A file is read only if its stamp has changed since the last run."""
        with suppress(SdrsicError):  # without it, every file is read
            self._stamps = read_json(self._folder / STAMPS)

        def content(source: Source) -> str:
            name = as_stored(source.name)
            stamp, known = source.stamp(), self._stamps.get(name, "").split()
            self._stamps[name] = f"{stamp} {known[1] if known[:1] == [stamp] else source.content()}"
            return self._stamps[name].split()[1]

        return failures.attempt(content, self.sources)

    def _follow_moves(self, absent: Collection[str], without_features: Collection[File]) -> set[str]:
        """Give each stored file that is no longer at its path the path of a new file with its content."""
        displaced, settled = defaultdict(list), set()
        for file, name in self._names.items():
            if self.contents.get(name) == file.content:
                settled.add(name)
            elif name in self.contents or name in absent:
                displaced[file.content].append(file)
        moved = set()
        for name, content in self.contents.items():
            candidates = displaced.get(content) or (displaced.get(version_of(name) or "") if without_features else None)
            if name not in settled and candidates:
                file = min(candidates, key=lambda file: Path(file.image).name != Path(name).name)
                if file not in without_features or Path(file.image).name == Path(name).name:
                    candidates.remove(file)
                    self._names[file] = name
                    moved.add(name)
        return moved

    def _by_version(self, spans: Mapping[File, list[Span]]) -> dict[str, dict[str, list[Span]]]:
        """Group spans by the path that their file has now, and then by its content."""
        versions: dict[str, dict[str, list[Span]]] = defaultdict(lambda: defaultdict(list))
        for file, own in spans.items():
            versions[self._names.get(file, file.image)][file.content] += own
        return versions

    def tiles_to_do(self, name: str, total: int) -> Sequence[int]:
        """Return the numbers of a file's tiles that no part accounts for yet."""
        done = [range(span.start, span.stop) for span in self._done[name][self.contents[name]]]
        return sorted(set(range(total)).difference(*done)) if done else range(total)

    def files_to_keep(self, parts: Iterable[Part]) -> dict[File, str]:
        """Return the stored files whose rows stay, each with its path. A new version replaces an old one."""
        kept: dict[File, str] = {}
        for name, versions in self._by_version(_spans_by_file(parts)).items():
            ranks = {content: (content == self.contents.get(name), _is_whole(own)) for content, own in versions.items()}
            if name not in self._removed:
                kept |= {span.file: name for span in versions[max(ranks, key=ranks.__getitem__)]}
        return kept

    def save_stamps(self) -> None:
        known = {*self._names.values(), *self.contents} - self._removed
        write_json(
            self._folder / STAMPS, {name: self._stamps[name] for name in sorted(known & self._stamps.keys())}, None
        )

    def counts(self, failed: Collection[str]) -> dict[str, int]:
        """Count the files by what became of them."""
        settled = self.contents.keys() - set(self.unfinished)
        return {
            "indexed": len(set(self.unfinished) - set(failed)),
            "unchanged": len(settled - self._moved),
            "moved": len(settled & self._moved),
            "missing": len(self._missing - self._removed),
            "removed": len(self._removed),
        }


def as_stored(name: str) -> str:
    """Return a file's name as a part holds it, with any bytes that are not UTF-8 escaped."""
    return name.encode(errors="backslashreplace").decode()


def _is_under(name: str, paths: Iterable[str]) -> bool:
    return any(Path(name).is_relative_to(path) or name.startswith(f"{path}#") for path in paths)


def _spans_by_file(parts: Iterable[Part]) -> dict[File, list[Span]]:
    spans = defaultdict(list)
    for part in parts:
        for span in part.spans:
            spans[span.file].append(span)
    return spans


def _is_whole(spans: Sequence[Span]) -> bool:
    return bool(spans) and sum(span.stop - span.start for span in spans) >= spans[0].total
