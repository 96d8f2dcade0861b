"""An explanation as one self-contained HTML page. All users' text goes through `escape`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template

from transform_dsl.errors import BadInput, Location, printable
from transform_dsl.recipe import read_text
from transform_dsl.report.explanation import Explanation
from transform_dsl.report.nest import Line
from transform_dsl.report.stages import Stage

_DIFF_CLASSES = {"+": "added", "-": "removed", "@": "hunk"}


def render_page(explanation: Explanation) -> str:
    places = [stage.step.location if stage.step else None for stage in explanation.stages]
    error = explanation.error
    named = [explanation.recipe.location, *places, *([error.location] if error and not explanation.verdict else [])]
    sources = _sources(explanation, [place.file for place in named if place])

    def section(title: str, place: Location | None, body: str) -> str:
        source = list(sources).index(place.file) if place and place.file in sources else 0
        line = place.line if place and place.file in sources else 0
        return f'<section data-title="{escape(title)}" data-source="{source}" data-line="{line}">{body}</section>'

    nests = [[], *(stage.nest for stage in explanation.stages)]
    sections = [section(s.title, at, _stage(s, old)) for s, at, old in zip(explanation.stages, places, nests)]
    sections.append(section("error" if error else "outcome", error.location if error else None, _outcome(explanation)))
    status = explanation.verdict.status if explanation.verdict is not None else "failed" if error else "not verified"
    page = Template(files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        title=escape(explanation.recipe.name),
        description=escape(explanation.recipe.description),
        status=status,
        sources="".join(_source(name, text) for name, text in sources.items()),
        sections="\n".join(sections),
    )
    return printable(page)


def _sources(explanation: Explanation, names: list[str]) -> dict[str, str]:
    """The text of each recipe file. A recipe that came from no file is shown as it would be saved."""
    sources = {}
    for name in dict.fromkeys(names):
        if Path(name).suffix != ".py" and Path(name).is_file():
            with suppress(BadInput):
                sources[name] = read_text(Path(name))
    return sources or {"recipe": explanation.recipe.to_yaml()}


def _source(name: str, text: str) -> str:
    lines = "".join(f"<li>{escape(line.rstrip()[:400]) or ' '}</li>" for line in text.rstrip().split("\n"))
    return f'<div class="source"><h2>{escape(Path(name).name)}</h2><ol>{lines}</ol></div>'


def _stage(stage: Stage, previous: Sequence[Line]) -> str:
    old = {line[:2] for line in previous}
    nest = "".join(
        f'<div class="{"added" * (bool(old) and line[:2] not in old)}" style="margin-left:{2 * line.depth}ch">'
        f"{escape(line.text)}{''.join(f' <b>{escape(name)}</b>' for name in line.handles)}</div>"
        for line in stage.nest
    )
    figures = "".join(f"<figure>{p.svg()}<figcaption>{p.caption}</figcaption></figure>" for p in stage.pictures)
    diff = "".join(f'<div class="{_DIFF_CLASSES.get(line[0], "")}">{escape(line)}</div>' for line in stage.diff)
    return (
        f"<div><h2>{escape(stage.title)}</h2><p>{escape(stage.summary)}</p>"
        f'{_items(stage.step.notes if stage.step else ())}<div class="nest">{nest}</div>{figures}</div>'
        f'<div><h2>{"change to the IR" if stage.step else "IR"}</h2><div class="diff">{diff or "none"}</div></div>'
    )


def _items(texts: Sequence[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(text)}</li>' for text in texts)}</ul>" if texts else ""


def _outcome(explanation: Explanation) -> str:
    verdict, error = explanation.verdict, explanation.error
    tried = [label for function in verdict.functions for label in function.tried] if verdict is not None else []
    ending = error or ("not verified" if verdict is None else verdict)
    slowness = _items(explanation.notes) or f"<p>{'The recipe did not finish.' if error else 'Nothing stands out.'}</p>"
    profile = (
        f"<h2>where the time goes</h2><pre>{escape(str(explanation.profile))}</pre>" if explanation.profile else ""
    )
    return (
        f"<div><h2>{'error' if error else 'verdict'}</h2><pre>{escape(str(ending))}</pre>{_items(tried)}</div>"
        f"<div><h2>likely to be slow</h2>{slowness}{profile}</div>"
    )
