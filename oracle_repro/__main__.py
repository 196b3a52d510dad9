"""The command as a process of its own."""

from oracle_repro.process import tune


def main() -> None:
    tune()

    from oracle_repro.cli import app

    app(prog_name="oracle-repro")


if __name__ == "__main__":
    main()
