import sys

from graphprompt.cli import main

sys.exit(main())
