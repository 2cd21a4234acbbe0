import sys

from imlir_repl.cli import main

sys.exit(main())
