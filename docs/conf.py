"""Sphinx settings. From the root of a clone: sphinx-build -W docs site"""

from sphinx.application import Sphinx

import xpcluster

project = "xpcluster"
release = xpcluster.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["manual.css"]

myst_heading_anchors = 3  # Links to headings then work as they do in the repository.
smartquotes_action = "D"  # Only dashes: docstrings quote option values, which must survive being copied.
nitpicky = True
# In a docstring, `name` is a link if it is a public name, and otherwise a parameter.
default_role = "py:obj"
nitpick_ignore_regex = [("py:obj", r"(?!xpcluster\.).*"), ("py:exc", r"\w+Error")]

# scikit-learn adds its metadata routing methods to each estimator.
_ROUTING = ", ".join(f"set_{method}_request" for method in ("fit", "predict", "score", "transform"))
autodoc_default_options = {"members": True, "member-order": "bysource", "exclude-members": _ROUTING}
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"
# The docstrings' types are prose, such as "array of shape (n, d)", so they must not become links.
napoleon_use_param = napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]


def keep_first_line(
    app: Sphinx, what: str, name: str, obj: object, options: object, lines: list[str]
) -> None:
    """Napoleon would read "Goodness of fit: ..." in a property as a type. An empty comment goes first."""
    if what in ("property", "attribute") and lines:
        lines[:0] = ["..", ""]


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", keep_first_line, priority=400)
