"""For MkDocs: each file of the repository that a page links to becomes a page, so that the site needs no network."""

import json
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parents[1]
LINK = re.compile(r"\]\(\.\./([^)#]+)[^)]*\)")


def page_of(path):
    return f"source-{path.replace('/', '-')}.md"


def text_of(path):
    if path.is_dir():
        return "\n".join(sorted(entry.name for entry in path.iterdir() if entry.name[0] not in "._"))
    text = path.read_text(encoding="utf-8")
    return (
        "\n\n".join("".join(cell["source"]) for cell in json.loads(text)["cells"]) if path.suffix == ".ipynb" else text
    )


def on_files(files, config):
    for path in sorted({path for page in files.documentation_pages() for path in LINK.findall(page.content_string)}):
        content = f"# {path}\n\n`````{'python' if path.endswith('.py') else 'text'}\n{text_of(ROOT / path)}\n`````\n"
        files.append(File.generated(config, page_of(path), content=content, inclusion=InclusionLevel.NOT_IN_NAV))


def on_page_markdown(markdown, page, **_):
    return markdown if page.file.generated_by else LINK.sub(lambda link: f"]({page_of(link[1])})", markdown)
