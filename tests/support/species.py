"""Synthetic specimens of a few species, in random poses."""

import numpy as np

from support.synthetic_shapes import make_radial_outline, make_radial_series, transform_outline

SPECIES = ("alder", "beech", "cherry")


def randomize_pose(outline, rng, mirror=True):
    """Return `outline` with a random rotation, size, position, first vertex, winding and, if `mirror`, reflection."""
    transformed = transform_outline(outline, rng.uniform(0, 360), rng.uniform(20, 90), mirror and rng.random() < 0.5)
    return np.roll(transformed + rng.uniform(-99, 99, 2), rng.integers(len(outline)), axis=0)[:: rng.choice([-1, 1])]


def make_species_outlines(count_per_species, variation=0.08, seed=0):
    """Return outlines, and the species of each. `variation` is the within- to between-species spread ratio."""
    rng = np.random.default_rng(seed)
    prototypes = np.repeat(make_radial_series(rng, len(SPECIES), 90), count_per_species, axis=0)
    series = prototypes * make_radial_series(rng, len(prototypes), 90) ** variation
    return [make_radial_outline(row) for row in series], np.repeat(SPECIES, count_per_species).tolist()


def add_species(db, count_per_species=8, variation=0.08, name="trees"):
    outlines, labels = make_species_outlines(count_per_species, variation)
    rng, collection = np.random.default_rng(1), db.create_collection(name)
    names = [f"{label} {index}" for index, label in enumerate(labels)]
    metadata = [{"species": label} for label in labels]
    collection.add_outlines([randomize_pose(outline, rng) for outline in outlines], names, metadata)
    return collection
