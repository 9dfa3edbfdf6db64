"""Sphinx's settings for the manual. `make docs` builds it into build/site."""

import re
from typing import Any

project = "augtta"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = project
html_show_copyright = False

myst_heading_anchors = 4  # so that links to headings work as they do in the repository
smartquotes = False  # or --out would get a dash
default_role = "py:obj"
add_module_names = False
toc_object_entries_show_parents = "hide"
python_maximum_signature_line_length = 100

autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
napoleon_numpy_docstring = False
napoleon_use_param = False  # keeps arguments that share a description together
napoleon_custom_sections = ["Convention"]

_FOLDER_LINK = re.compile(r"\[([^\]]+)\]\(\.\./[\w/-]+\)")


def _unlink_folders(app: Any, page: str, source: list[str]) -> None:
    """A link to one of the repository's files becomes a download, but one to a folder has nowhere to lead."""
    source[0] = _FOLDER_LINK.sub(r"\1", source[0])


def _keep_colons(app: Any, kind: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    """Napoleon takes what precedes the first colon in an attribute's docstring for its type, so give it none."""
    if kind in ("attribute", "property") and lines and lines[0]:
        lines[0] = f": {lines[0]}"


def setup(app: Any) -> None:
    app.connect("source-read", _unlink_folders)
    app.connect("autodoc-process-docstring", _keep_colons, priority=0)
