from oracle_repro.cli import app

app(prog_name="oracle-repro")
