"""``python -m augtta``."""

from augtta.cli import main

if __name__ == "__main__":
    main()
