"""A MkDocs hook: the README is the manual's first page."""

import re
from pathlib import Path

from mkdocs.structure.files import File

# Outside docs/ a file of the repository is no page, so a link to one keeps only its words.
LINK_TO_FILE = re.compile(r"\[([^]]*)\]\((?!docs/|https?:|#)[^)]*\)")


def on_files(files, config):
    readme = Path(config.config_file_path).with_name("README.md").read_text(encoding="utf-8")
    content = LINK_TO_FILE.sub(r"\1", readme).replace("](docs/", "](")
    files.append(File.generated(config, "index.md", content=content))
    return files
