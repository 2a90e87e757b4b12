"""Sphinx's settings; `nox -s docs` builds the manual."""

project = "evidential-math"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = project
html_show_copyright = False
default_role = "literal"
myst_heading_anchors = 3
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints_format = "short"
napoleon_use_ivar = True


def _escape_bars(app, what, name, obj, options, lines):
    """In docstrings |x| is an absolute value, not a substitution."""
    lines[:] = [line.replace("|", r"\|") for line in lines]


def _skip_bare_forward(app, what, name, obj, skip, options):
    """It would show torch's advice to those who subclass `Module`."""
    return True if name == "forward" and obj.__doc__ is None else None


def setup(app):
    app.connect("autodoc-skip-member", _skip_bare_forward)
    app.connect("autodoc-process-docstring", _escape_bars)
