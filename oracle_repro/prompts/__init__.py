"""The named prompt sets, and users' own files."""
