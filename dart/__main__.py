"""`python -m dart`."""

import sys

from dart.cli import main

sys.exit(main())
