"""Seeded training of the shipped networks, one module a network."""
