import sys

from webnn_lab.cli import main

sys.exit(main())
