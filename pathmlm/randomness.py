"""Randomness by address: a draw depends on what it is for, never on what was drawn before."""

import hashlib

import numpy as np


def seed_at(*address: int | str | tuple[int, ...]) -> int:
    """A 63-bit seed that is a function of the address alone, on every machine."""
    digest = hashlib.blake2b(repr(address).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def rng_at(*address: int | str | tuple[int, ...]) -> np.random.Generator:
    """The random stream at an address such as ("mask", seed, epoch, example)."""
    return np.random.default_rng(seed_at(*address))
