"""``python -m reinforce``."""

from reinforce.cli import main

raise SystemExit(main())
