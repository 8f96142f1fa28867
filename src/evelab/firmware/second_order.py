"""The centred products of the weights of all pairs of observations, however far apart.

Half of a comparison's runs pick each operation's likeliest pair, from one matrix product. The other half t-tests those.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from evelab.core.arrays import Array, IndexArray, spans
from evelab.core.errors import InputError
from evelab.firmware.comparisons import KeyComparison
from evelab.firmware.emulator import Emulator, Moved, unheeded
from evelab.firmware.faults import FaultError
from evelab.firmware.inputs import GROUPS
from evelab.firmware.kernel.formats import KEY, LANES, RANDOM
from evelab.firmware.public import Public
from evelab.firmware.sightings import Sighting, Sightings
from evelab.firmware.tables import PublicBits
from evelab.firmware.weights import Weigher, census
from evelab.statistics.accumulators import TTestAccumulator

MOST_ROWS = 50_000
TILE = 1024


@dataclass(frozen=True)
class SecondOrder:
    emulator: Emulator
    public: Public
    leaking: Collection[int] = ()
    """The operations that leak alone. Their pairs would only say so again."""
    moved: Moved = unheeded

    def rows(self, comparison: KeyComparison, public: PublicBits) -> Array:
        rows = census(self.emulator, [comparison.batches[0]], KEY | RANDOM, public)
        rows = rows[(rows["taint"] & RANDOM > 0) & ~np.isin(rows["operation"], list(self.leaking))]
        if len(rows) > MOST_ROWS:
            raise InputError(
                f"--order 2 pairs up to {MOST_ROWS:,} masked values, and this call has {len(rows):,}; "
                "call a part of it, such as one round or one gadget"
            )
        return np.asarray(rows)

    def run(self, comparisons: Sequence[KeyComparison]) -> Sightings:
        found = Sightings()
        for comparison in comparisons:
            try:
                self._compare(comparison, found)
            except FaultError:
                if comparison.name is None:  # else the first order has said so
                    raise
        return found

    def _compare(self, comparison: KeyComparison, found: Sightings) -> None:
        batches = comparison.batches
        public = self.public.under(comparison)
        rows = self.rows(comparison, public)
        found.runs += len(batches) * LANES
        if not (rows["taint"] & KEY).any():
            return
        weigh = Weigher(self.emulator, rows["key"], np.arange(len(rows)), KEY | RANDOM, public, self.moved)
        half = len(batches) // 2
        weights = _centred(self.emulator.map(weigh, batches.part(slice(half))))
        later, earlier = _likeliest_pairs(weights, rows, self._kinds(rows, comparison))
        if not len(later):
            return
        weights = _centred(self.emulator.map(weigh, batches.part(slice(half, None))))
        tests = TTestAccumulator(1)
        for part in spans(len(weights), LANES):
            tests.update(weights[part][:, later] * weights[part][:, earlier], GROUPS)
        found.tests += len(later)
        for row, partner, t in zip(rows[later], rows[earlier], tests.t().tolist(), strict=True):
            found.add(Sighting(row, t * t, partner=partner))

    def _kinds(self, rows: Array, comparison: KeyComparison) -> IndexArray:
        """Equal for two rows whose XOR hangs only on the texts, as the last two shares of a ciphertext do."""
        syndromes = self.public.syndromes(comparison)
        numbers: dict[bytes | int, int] = {}
        return np.array([numbers.setdefault(syndromes.get(key, key), len(numbers)) for key in rows["key"].tolist()])


def _centred(batches: Sequence[Array]) -> Array:
    """(runs, rows): about each group's mean, in units of the deviation of both."""
    weights = np.concatenate(batches, dtype=np.float32)
    groups = np.tile(GROUPS, len(batches))
    for group in (0, 1):
        members = (groups == group).astype(np.float32)
        means = members @ weights / members.sum()
        np.subtract(weights, means, out=weights, where=members[:, None] > 0)
    deviations = np.sqrt(np.einsum("ij,ij->j", weights, weights) / len(weights))
    weights /= np.where(deviations > 0, deviations, 1)
    return weights


def _likeliest_pairs(weights: Array, rows: Array, kinds: IndexArray) -> tuple[IndexArray, IndexArray]:
    """For each operation, the row of it and the earlier row whose covariance differs most between the groups."""
    signs = np.tile(1 - 2 * GROUPS, len(weights) // LANES).astype(np.float32)[:, None]
    has_key = rows["taint"] & KEY > 0
    gaps = np.zeros(len(rows))
    partners = np.zeros(len(rows), np.intp)
    for part in spans(len(rows), TILE):
        tile = np.abs(np.tril((weights[:, part] * signs).T @ weights[:, : part.stop], part.start))
        tile[~has_key[part]] *= has_key[: part.stop]
        is_other_row = np.arange(part.start, part.stop)[:, None] != np.arange(part.stop)
        tile[(kinds[part, None] == kinds[: part.stop]) & is_other_row] = 0
        partners[part] = tile.argmax(axis=1)
        gaps[part] = tile.max(axis=1)
    by_gap = np.argsort(-gaps, kind="stable")
    later = by_gap[np.unique(rows["operation"][by_gap], return_index=True)[1]]
    later = later[gaps[later] > 0]  # the others have no pair that may be tested
    return later, partners[later]
