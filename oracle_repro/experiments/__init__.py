"""The engine behind every table: definitions, runner, statistics, verdicts and output."""
