import sys

from bayesql.cli.main import main

sys.exit(main())
