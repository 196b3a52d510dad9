"""From any model that a user names to its listing, without reading its weights."""

from dataclasses import replace
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import torch

from oracle_repro.errors import InputError
from oracle_repro.models.architecture import Architecture
from oracle_repro.models.base import Model
from oracle_repro.models.catalogue import MODELS, Listing, find_model, hash_of_files, model_identity
from oracle_repro.models.families import FAMILIES, family_of, model_for
from oracle_repro.models.files import explain_absence, explain_damage, find_index
from oracle_repro.models.others import OtherPipeline
from oracle_repro.models.state import Lent
from oracle_repro.models.traits import Traits
from oracle_repro.plugins.blame import blaming
from oracle_repro.plugins.naming import PLUGIN, resolve
from oracle_repro.plugins.ownership import is_built_in
from oracle_repro.plugins.recipe import Recipe

TOKENIZER = "tokenizer/tokenizer_config.json"  # which marks a miniature


def guess_traits(listing: Listing) -> tuple[type[Model], Traits]:
    """The family guesses from a pipeline whose networks have shapes and no weights."""
    architecture = Architecture(listing)
    if issubclass(family := architecture.family, OtherPipeline):
        return family, family.usual_traits(
            getattr(import_module("diffusers"), family.pipeline_class)
        )
    with torch.device("meta"):
        networks = {part: architecture.build(part, torch.float32) for part in architecture.networks}
    with blaming():
        traits = architecture.family(architecture.pipeline(networks)).guess()
    with explain_damage(listing.source):
        has_one = architecture.parts.get("tokenizer", [None])[0]
        is_miniature = has_one and "known_words" in architecture.read(TOKENIZER)
    return architecture.family, traits.in_miniature() if is_miniature else traits


def of_files(listing: Listing) -> Listing:
    """A hub id is pinned to its present revision, so that later weights get another key."""
    index = find_index(listing.source, {})
    if Path(listing.source).is_dir():
        folder = index.parent.resolve()
        identity = f"{folder.name} (SHA-256 {hash_of_files(folder)})"
        listing = replace(listing, source=str(folder), identity=identity)
    else:
        revision = index.parent.name
        listing = replace(listing, revision=revision, identity=f"{listing.source}@{revision}")
    with explain_absence(listing.source):
        family, traits = guess_traits(listing)
    return replace(listing, family=family, traits=traits)


def of_name(name: str) -> Listing:
    listing = find_model(name)
    assert listing.traits  # the catalogue gives them
    family = family_of(FAMILIES[listing.traits.family].pipeline_class)
    return replace(listing, family=family, identity=model_identity(name))


def of_pipeline(pipe: Any) -> Listing:
    with blaming():
        traits = (model := model_for(pipe)).traits
    lent, name = Lent(pipe), type(pipe).__name__
    identity = f"{name} (SHA-256 {lent.hash})"
    return Listing(name, traits=traits, family=type(model), identity=identity, lent=lent)


def is_pipeline(given: Any) -> bool:
    return hasattr(given, "scheduler") and hasattr(given, "config")


def listing_for(given: Any) -> Listing:
    if isinstance(given, str) and (PLUGIN.fullmatch(given) or is_installed(given)):
        given = given if Path(given).exists() else resolve("model", given, {})
    if isinstance(given, type) and issubclass(given, Model):
        raise InputError(f"{given.__name__} is a family; give it as one, and name a model of it.")
    if callable(given) and not is_pipeline(given):
        with blaming():
            given = given()
    if is_pipeline(given):
        return of_pipeline(given)
    if isinstance(given, Path):
        given = str(given.expanduser().absolute())
    if not isinstance(given, str):
        raise InputError(
            "A model must be a name, a hub id, a folder, a pipeline or a function that returns "
            f"one, not {given!r:.80}."
        )
    names = {listing.source: name for name, listing in MODELS.items()} | {n: n for n in MODELS}
    return of_name(names[given]) if given in names else of_files(find_model(given))


def is_installed(name: str) -> bool:
    return name not in MODELS and name in entry_points(group="oracle_repro.model").names


def describe(given: Any) -> Listing:
    """With its traits, its family and an identity, which covers a user's own family too."""
    listing = listing_for(given)
    if is_built_in(listing.family):
        return listing
    return replace(listing, identity=f"{listing.identity} as {Recipe(listing.family).hash}")
