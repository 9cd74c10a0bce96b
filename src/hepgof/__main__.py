"""The command line, as ``python -m hepgof``."""

from hepgof.cli import main

main()
