"""The site: the manual, the lessons as they run, and the reference."""

project = "stickbreak"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_gallery.gen_gallery"]
exclude_patterns = ["lessons/*.ipynb", "lessons/*.md"]
html_theme = "furo"
html_title = "stickbreak"
html_show_copyright = False
html_theme_options = {"light_css_variables": {"code-font-size": "65%"}}  # Lines have up to 120 characters.
default_role = "literal"
myst_heading_anchors = 3
autodoc_typehints = "none"
napoleon_use_ivar = True
sphinx_gallery_conf = {
    "examples_dirs": "../gallery",
    "gallery_dirs": "lessons",
    "filename_pattern": r".",
    "ignore_pattern": r"demo\.py",
    "within_subsection_order": "FileNameSortKey",
    "capture_repr": (),
    "remove_config_comments": True,
    "thumbnail_size": (320, 200),
}


def show_mathematics_as_written(app, what, name, obj, options, lines):
    """A builder's formulas are the indented lines under its summary."""
    if len(lines) > 2 and lines[2].startswith("    "):
        lines[2:2] = ["::", ""]


def setup(app):
    app.connect("autodoc-process-docstring", show_mathematics_as_written)
