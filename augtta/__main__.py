"""``python -m augtta``."""

from augtta.cli import main

main()
