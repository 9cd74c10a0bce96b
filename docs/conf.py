"""Settings for Sphinx."""

from importlib import metadata

project = "hepgof"
author = "The hepgof developers"
copyright = author
release = metadata.version("hepgof")

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_theme = "furo"
default_role = "literal"
myst_heading_anchors = 3
autodoc_default_options = {"members": True, "exclude-members": "tables, pooled, derived"}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
# As plain lists, the attributes of different results may share their names.
napoleon_custom_sections = [("Attributes", "params_style")]
# Types taken from annotations would show the modules that define them.
napoleon_attr_annotations = False
