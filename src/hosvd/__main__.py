"""`python -m hosvd` is the `hosvd` command."""

import sys

from hosvd._cli import main

sys.exit(main())
