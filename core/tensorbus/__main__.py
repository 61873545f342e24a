"""Runs the command line as `python -m tensorbus`."""

from tensorbus._cli import main

if __name__ == "__main__":
    main(prog_name="tensorbus")
