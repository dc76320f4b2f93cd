"""A MkDocs hook that brings the README and linked source files into the site, so that links work in both places."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
ROOT_PAGES = {"README.md": "index.md", "CHANGELOG.md": "CHANGELOG.md", "CONTRIBUTING.md": "CONTRIBUTING.md"}
RELATIVE_LINK = re.compile(r"(?<=\]\()(?!https?:)[^)#\s]+")


def _listing(source: Path) -> str:
    return f"# {source.relative_to(ROOT)}\n\n````{source.suffix[1:]}\n{source.read_text()}````\n"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    def add_page(name: str, content: str) -> File:
        page = File.generated(config, name, content=content, inclusion=InclusionLevel.NOT_IN_NAV)
        files.append(page)
        return page

    def place_in_site(target: Path) -> str:
        if target.is_relative_to(DOCS):
            return target.relative_to(DOCS).as_posix()
        name = target.relative_to(ROOT).as_posix()
        if name in ROOT_PAGES:
            return ROOT_PAGES[name]
        page = f"source/{name.lstrip('.')}.md"  # MkDocs leaves out hidden folders
        if not files.get_file_from_path(page):
            add_page(page, _listing(target))
        return page

    def relink(page: File, folder: Path) -> None:
        page.content_string = RELATIVE_LINK.sub(
            lambda link: place_in_site((folder / link[0]).resolve()), page.content_string
        )

    for page in files.documentation_pages():
        relink(page, DOCS)
    for name, page_name in ROOT_PAGES.items():
        relink(add_page(page_name, (ROOT / name).read_text()), ROOT)
    return files
