import sys

from ovaction.cli import main

sys.exit(main())
