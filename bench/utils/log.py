"""The logger of every module. The command line prints its messages to standard error."""

import logging

log = logging.getLogger("bench")
