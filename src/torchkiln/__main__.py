"""Entry point for ``python -m torchkiln``."""

from torchkiln.cli import main

raise SystemExit(main())
