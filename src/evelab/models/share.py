"""The share model, and the template that is its case without masking."""

from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np

from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, Rows, in_memory_if_small
from evelab.core.errors import InputError, require_at_least
from evelab.core.progress import Progress
from evelab.core.store import Stored
from evelab.core.views import select_columns
from evelab.models import published
from evelab.models.base import Model, Share, validation_rows
from evelab.models.gaussian import points_of_interest
from evelab.models.gaussian.labelled import fit_labelled
from evelab.models.gaussian.profile import Profile
from evelab.models.masking.blind import learn_pairs
from evelab.models.masking.component import Component
from evelab.preparation.framing import Framing

LONGEST_BLIND = 25_000
LONGEST_FALLBACK = 5000
"""Where the given masks explain nothing, shares are sought without them in traces up to this length."""
FEWEST_TRACES = 20
FEWEST_BLIND = 200
ENOUGH_BITS = 0.5
"""A device that leaks so much of the secret itself is not searched for shares."""


class ShareModel(Model):
    """Gaussian models of every pair of shares that leaks, and of the secret itself if it does.

    `fit` needs no options: it finds the masks that matter or, without masks, the shares themselves, and
    makes every choice on a validation part of the traces.

    Args:
        dimensions: the most that a component may have.
        components: the most that the model may have.
    """

    family = "share"
    name = "share"
    picks_samples = validates = True

    def __init__(self, dimensions: int = 16, components: int = 8, seed: int = 0) -> None:
        super().__init__(seed)
        require_at_least("dimensions", dimensions, 1)
        require_at_least("components", components, 1)
        self._most_dimensions, self._most_components = dimensions, components
        self._forget()

    def _forget(self) -> None:
        self.components: list[Component] = []
        self.shares = []
        self.columns: IndexArray = np.empty(0, np.intp)
        """The samples that the components read."""
        self.centre: FloatArray = np.empty(0)
        """Taken from those samples first, so that float32 is accurate on any offset."""
        self.validation_information = 0.0
        self.masks_used = False

    def widen(self, columns: IndexArray, samples: int) -> None:
        self.columns, self.framing = columns[self.columns], Framing(samples)
        self.shares = [share.within(columns) for share in self.shares]

    @property
    def parameters(self) -> int:
        return sum(component.parameters for component in self.components)

    def _fit(self, traces: Rows, secret: ByteArray, masks: ByteArray | None, progress: Progress) -> None:
        samples = traces.shape[1]
        if masks is None:
            require_blind_length(samples)
        self._forget()
        if len(traces) < FEWEST_TRACES:
            return
        interest = self._fit_labelled(
            traces, secret, masks, blind=samples <= points_of_interest.MOST_MODELLED, progress=progress
        )
        if self._wants_shares(len(traces)) and interest and (masks is None or samples <= LONGEST_FALLBACK):
            columns = points_of_interest.most_interesting(
                [interest[0], *points_of_interest.pair_interest(traces, secret, progress)]
            )
            self._forget()
            self._fit_columns(traces, columns, secret, None, blind=True, progress=progress)

    def _wants_shares(self, traces: int) -> bool:
        return not self.masks_used and self.validation_information < ENOUGH_BITS and traces >= FEWEST_BLIND

    def _fit_labelled(
        self, traces: Rows, secret: ByteArray, masks: ByteArray | None, *, blind: bool, progress: Progress
    ) -> list[FloatArray]:
        """Returns the scores by which samples were picked, if the traces are too long to model whole."""
        long = traces.shape[1] > points_of_interest.MOST_MODELLED
        interest = points_of_interest.labelled_interest(traces, secret[:, None], masks, progress)[0] if long else []
        columns = points_of_interest.most_interesting(interest) if long else np.arange(traces.shape[1])
        self._fit_columns(traces, columns, secret, masks, blind=blind, progress=progress)
        return interest

    def _fit_columns(
        self,
        traces: Rows,
        columns: IndexArray,
        secret: ByteArray,
        masks: ByteArray | None,
        *,
        blind: bool,
        progress: Progress,
    ) -> None:
        if len(columns) < traces.shape[1]:
            traces = in_memory_if_small(select_columns(traces, columns))
        held_out = validation_rows(len(traces), self.seed, inputs=self._inputs)
        count = 0 if masks is None else masks.shape[1]
        labels = secret[:, None] if masks is None else np.column_stack([secret, masks, masks ^ secret[:, None]])
        profile = Profile(traces, labels, held_out, progress)
        self.columns, self.centre = columns, profile.scaling.mean
        distinct = [] if masks is None else sorted(np.unique(masks[:256], axis=1, return_index=True)[1].tolist())
        groups = {
            (f"mask {mask}", f"secret ^ mask {mask}"): [1 + mask, 1 + count + mask]
            for mask in distinct
            if np.ptp(labels[:, 1 + mask])
        }
        for index, (names, group) in enumerate([*groups.items(), (("secret",), [0])]):
            progress("Fitting the shares", index / (len(groups) + 1))
            wanted = len(self.components) < self._most_components and all(map(profile.leaks, group[::-1]))
            if wanted and (component := fit_labelled(profile, group, self._most_dimensions)):
                self._add(component, names, profile)
                self.masks_used |= len(group) == 2
        self.validation_information = profile.validation.information
        if blind and self._wants_shares(len(traces)):
            room = self._most_components - len(self.components)
            for index, pair in enumerate(
                learn_pairs(traces, secret, held_out, profile, room, self._most_dimensions, progress), 1
            ):
                self._add(pair, (f"pair {index}, one share", f"pair {index}, other share"), profile)
            self.validation_information = profile.validation.information

    def _add(self, component: Component, names: tuple[str, ...], profile: Profile) -> None:
        covariance = profile.covariance @ component.projection
        patterns = covariance @ np.linalg.pinv(component.projection.T @ covariance)
        for name, table in zip(names, component.tables, strict=True):
            self.shares.append(
                Share(name, self.columns, np.minimum((table @ patterns.T).var(axis=0), 1).astype(np.float32))
            )
        projection = component.projection * profile.scaling.scale[:, None]
        self.components.append(Component(projection.astype(np.float32), component.tables.astype(np.float32)))

    def _log_likelihood(self, block: Array) -> FloatArray:
        if not self.components:
            return np.zeros((len(block), 256), np.float32)
        picked = block if len(self.columns) == block.shape[1] else block[:, self.columns]
        exact = block.dtype.itemsize <= 2 and self.centre.any()
        centred = np.subtract(picked, self.centre, dtype=np.float32 if exact else float)
        first, *others = (component.block_log_likelihood(centred) for component in self.components)
        return np.asarray(sum(others, first))

    def save(self, path: str | PathLike[str]) -> None:
        """Write safetensors or, for a name ending in .bin, the published layout of simple_model.bin."""
        if Path(path).suffix.lower() != ".bin":
            return super().save(path)
        framing = self._fitted_framing()
        if framing.alignment is not None or [len(component.tables) for component in self.components] != [2]:
            raise InputError(
                "a .bin file holds exactly one pair of shares, and no alignment; save this model as .safetensors"
            )
        (pair,) = self.components
        projection = np.zeros((framing.samples, pair.projection.shape[1]))
        projection[framing.columns][self.columns] = pair.projection
        offset = np.array([[self.centre @ pair.projection], [np.zeros(projection.shape[1])]])
        return published.write(Path(path), Component(projection, pair.tables + offset))

    @classmethod
    def from_component(cls, component: Component) -> Self:
        """A model that applies one component to raw traces."""
        model, samples = cls(), len(component.projection)
        model.components, model.columns, model.centre = [component], np.arange(samples), np.zeros(samples)
        model.framing = Framing(samples)
        return model

    def _stored(self) -> Stored:
        tensors = {"columns": self.columns.astype(np.int32), "centre": self.centre}
        for index, component in enumerate(self.components):
            tensors |= {f"projection.{index}": component.projection, f"tables.{index}": component.tables}
        tensors |= {f"strength.{index}": share.strength for index, share in enumerate(self.shares)}
        settings = {
            "components": len(self.components),
            "shares": [share.name for share in self.shares],
            "validation_information": self.validation_information,
            "three_shares": False,  # format version 1 has this key; the search now finds such devices
        }
        return Stored(tensors, settings)

    @classmethod
    def _restored(cls, stored: Stored) -> Self:
        model, tensors, settings = cls(), stored.tensors, stored.settings
        model.columns, model.centre = tensors["columns"].astype(np.intp), tensors["centre"]
        model.components = [
            Component(tensors[f"projection.{index}"], tensors[f"tables.{index}"])
            for index in range(settings["components"])
        ]
        if any(component.tables.shape[:2] not in ((1, 256), (2, 256)) for component in model.components):
            raise ValueError("its tables have the wrong shape")
        first = (settings["window"] or [0])[0] or 0
        model.shares = [
            Share(name, model.columns + first, tensors[f"strength.{index}"])
            for index, name in enumerate(settings["shares"])
        ]
        model.validation_information = settings["validation_information"]
        return model


class TemplateModel(ShareModel):
    """Linear discriminant analysis of the secret itself, for devices without masking."""

    family = "template"
    name = "template"

    def _fit(self, traces: Rows, secret: ByteArray, masks: ByteArray | None, progress: Progress) -> None:
        self._forget()
        if len(traces) >= FEWEST_TRACES:
            self._fit_labelled(traces, secret, None, blind=False, progress=progress)


def require_blind_length(samples: int) -> None:
    if samples > LONGEST_BLIND:
        raise InputError(
            f"without masks, the share model takes traces of up to {LONGEST_BLIND:,} samples, and these have "
            f"{samples:,}; choose a part with --window A:B"
        )
