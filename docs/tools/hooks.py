"""MkDocs hooks that let the same pages serve as plain files in the repository and as a site.

A file outside `docs/` that a page links to becomes a page of the site, under `repository/`. In the API
reference, `<!-- docstrings -->` becomes the docstrings of the names that its section lists.
"""

import operator
import os
import re
import typing
from pathlib import Path

import jax
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

import jars
import jars.games
import jars.goals
import jars.kernels
import jars.physics

DOCS = Path(__file__).resolve().parents[1]
ROOT = DOCS.parent
# The path of a relative link, without its anchor.
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+(?=[)#])")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Adds the files outside `docs/` that the manual links to."""
    linked = {
        (page.parent / link).resolve()
        for page in DOCS.rglob("*.md")
        for link in LINK.findall(page.read_text("utf-8"))
    }
    for path in sorted(linked):
        # A link to a missing file is left for MkDocs to report.
        if path.is_file() and not path.is_relative_to(DOCS):
            content = path.read_bytes() if path.suffix in (".md", ".png") else _listing(path)
            files.append(
                File.generated(config, _place(path), content=content, inclusion=InclusionLevel.NOT_IN_NAV)
            )
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Points each link at its target's place in the site, and fills in the docstrings."""
    place = Path(page.file.src_uri)
    source = ROOT.joinpath(*place.parts[1:]) if page.file.generated_by else DOCS / place
    if not source.is_file():
        return markdown  # It is a listing of code.

    def moved(link: re.Match[str]) -> str:
        return Path(os.path.relpath(_place((source.parent / link[0]).resolve()), place.parent)).as_posix()

    sections = re.split(r"(?=^## )", LINK.sub(moved, markdown), flags=re.MULTILINE)
    return "".join(map(_with_docstrings, sections))


def _place(path: Path) -> str:
    """Where a file of the repository is among the site's sources."""
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    ending = "" if path.suffix in (".md", ".png") else ".md"
    return f"repository/{path.relative_to(ROOT).as_posix()}{ending}"


def _listing(path: Path) -> str:
    return (
        f"# `{path.relative_to(ROOT).as_posix()}`\n\n````{path.suffix[1:]}\n{path.read_text('utf-8')}````\n"
    )


def _with_docstrings(section: str) -> str:
    if "<!-- docstrings -->" not in section:
        return section
    blocks = []
    for name in re.findall(r"^\| `(jars\.[\w.]+|[A-Z]\w+)` \|", section, re.MULTILINE):
        found = _public(name)
        options = f"{{heading: {name}, toc_label: {name}, show_root_full_path: false}}"
        blocks.append(f"::: {found.__module__}.{found.__qualname__}\n    options: {options}\n")
    return section.replace("<!-- docstrings -->", "\n".join(blocks))


def _public(name: str) -> typing.Any:
    """The object of a public name. A type that has none is found from a function that returns it."""
    if name.startswith("jars."):
        return operator.attrgetter(name.removeprefix("jars."))(jars)
    if name == "SearchInfo":
        search = jars.policy_search(jars.make("lqr"), jars.linear(), jars.ars())
        return type(jax.eval_shape(lambda: search.step(search.init(jax.random.key(0))))[1])
    function = {"Search": jars.policy_search, "Result": jars.fit, "Actor": jars.load}[name]
    return typing.get_type_hints(function)["return"]
