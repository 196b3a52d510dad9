"""The published files that the package uses: where each comes from, and how it gets here."""
