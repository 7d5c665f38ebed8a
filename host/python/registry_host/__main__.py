"""The `registry-host` command, which is the program that the package carries."""

import os
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "bin" / "registry-host"
    try:
        os.execv(program, [str(program), *sys.argv[1:]])
    except OSError as error:
        raise SystemExit(f"error: can't run {program}: {error.strerror}") from None


if __name__ == "__main__":
    main()
