"""The excerpts in reports' pages: a speaker's audio, words and waveform. The figures stay."""

import html
import re
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turncue_flows.core.threads import on_threads
from turncue_flows.forgetting.rows import Step, Subjects, counted
from turncue_flows.storage.places import Place

if TYPE_CHECKING:
    from mlflow import MlflowClient

PAGE = ".html"
_CARD = re.compile(r'<div class="card">(?:(?!<div).)*?</div>', re.DOTALL)
_CAPTION = re.compile(r"<small>(.*?)</small>", re.DOTALL)
_CLIP = re.compile(r"(?:(?P<recording>.*) · )?labelled \w+ · id (?P<id>.*) in (?P<source>.*)", re.DOTALL)
_CLIP_IN_0_1_0 = re.compile(r"(?P<source>.*?) · (?P<id>.*) · at [\d.]+ s", re.DOTALL)
_REMOVED = '<div class="card"><p>This excerpt was removed, as its caller or call is forgotten.</p></div>'


def without_their_excerpts(page: str, subjects: Subjects) -> str:
    """A caption names no speaker, so the rows that the datasets hold say which others are theirs."""
    known = {(row.id, row.source) for row in subjects.rows}

    def kept(card: re.Match[str]) -> str:
        caption = html.unescape(found[1]) if "<audio" in card[0] and (found := _CAPTION.search(card[0])) else ""
        clip = _CLIP.fullmatch(caption) or _CLIP_IN_0_1_0.fullmatch(caption)
        return _REMOVED if clip and (clip.group("id", "source") in known or subjects.own(clip.groupdict())) else card[0]

    return _CARD.sub(kept, page)


def page_steps(place: Place, names: list[str], subjects: Subjects) -> Iterator[Step]:
    def cleaned(name: str) -> bytes | None:
        page = place.read(name).decode(errors="surrogateescape")
        return None if (new := without_their_excerpts(page, subjects)) == page else new.encode(errors="surrogateescape")

    def write(pages: dict[str, bytes]) -> None:
        for name, page in pages.items():
            place.write(name, page)

    if pages := {name: page for name, page in zip(names, on_threads(cleaned, names), strict=True) if page}:
        yield Step(f"remove excerpts from {counted(len(pages), 'report')} in {place}", partial(write, pages))


def artifact_steps(client: "MlflowClient", runs: Sequence[Any], subjects: Subjects) -> Iterator[Step]:
    def cleaned(run_id: str) -> list[tuple[str, str, str]]:
        pages = []
        for path in _artifacts(client, run_id):
            with tempfile.TemporaryDirectory() as scratch:
                page = Path(client.download_artifacts(run_id, path, scratch)).read_text("utf-8")
            if (new := without_their_excerpts(page, subjects)) != page:
                pages.append((run_id, new, path))
        return pages

    if pages := [page for own in on_threads(cleaned, [run.info.run_id for run in runs]) for page in own]:
        what = f"remove excerpts from {counted(len(pages), 'report')} in MLflow"
        yield Step(what, lambda: [client.log_text(*page) for page in pages])


def _artifacts(client: "MlflowClient", run_id: str, folder: str | None = None) -> Iterator[str]:
    for artifact in client.list_artifacts(run_id, folder):
        if artifact.is_dir:
            yield from _artifacts(client, run_id, artifact.path)
        elif artifact.path.endswith(PAGE):
            yield artifact.path
