"""Training with PyTorch: the best epoch on validation traces, and checkpoints that resume."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, chunks, spans
from evelab.core.errors import InputError, reading
from evelab.core.progress import Progress
from evelab.core.store import Stored, read_stored, write_stored
from evelab.core.torch_threads import torch_threads_for
from evelab.models.networks.architectures import Architecture
from evelab.models.networks.layers import Layer
from evelab.models.networks.schedule import Training
from evelab.models.networks.torch_layers import TorchNetwork
from evelab.models.templates.validation import validation_rows

CHECKPOINT_SECONDS = 300
"""A checkpoint is written after each epoch, and this often within a long one."""


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.zeros(1, device=name).cpu().to(name).device
    except (RuntimeError, AssertionError, NotImplementedError, ImportError) as error:
        raise InputError(f"PyTorch cannot use the device {name!r} here; try --device cpu") from error


class Trainer:
    def __init__(
        self,
        name: str,
        layers: list[Layer],
        published: Architecture,
        training: Training,
        traces: Array,
        secret: ByteArray,
        scaled: Callable[[Array], FloatArray],
        seed: int,
    ) -> None:
        self._name = name
        self._traces = traces
        self._secret = secret
        self._scaled = scaled
        self._seed = seed
        self._plan = replace(
            published,
            epochs=training.epochs or published.epochs,
            batch_size=training.batch_size or published.batch_size,
            learning_rate=training.learning_rate or published.learning_rate,
        )
        self._held_out = validation_rows(len(traces), seed, 0 if training.last_epoch else 0.1)
        self._rows = np.delete(np.arange(len(traces)), self._held_out)
        self._device = choose_device(training.device)
        self._network = TorchNetwork(layers).to(self._device)
        self._optimiser: torch.optim.Optimizer = (
            torch.optim.Adam(self._network.parameters(), eps=1e-7, fused=self._device.type in ("cpu", "cuda"))
            if published.optimiser == "adam"
            else torch.optim.RMSprop(self._network.parameters(), alpha=0.9, eps=1e-7)
        )
        self._step = 0
        self._best_loss = float(np.finfo(float).max)
        self._best: dict[str, torch.Tensor] = {}
        self._checkpoint = training.checkpoints and Path(training.checkpoints, f"{name}-{self._digest()}.checkpoint")

    def run(self, progress: Progress) -> list[Layer]:
        with torch_threads_for(self._plan.batch_size * self._network.products(self._traces.shape[1])):
            return self._trained(progress)

    def _trained(self, progress: Progress) -> list[Layer]:
        if self._checkpoint and self._checkpoint.exists():
            self._resume(self._checkpoint)
        batches = max(len(self._rows) // self._plan.batch_size, 1)
        steps = batches * self._plan.epochs
        saved = time.monotonic()
        for epoch in range(self._step // batches, self._plan.epochs):
            order = np.random.default_rng([self._seed, epoch]).permutation(self._rows)
            for rows in np.array_split(order, batches)[self._step % batches :]:
                progress(f"Training {self._name}", self._step / steps)
                self._learn(rows, self._step / steps)
                if self._step % batches == 0:
                    self._keep_if_best()
                if self._checkpoint and (self._step % batches == 0 or time.monotonic() - saved > CHECKPOINT_SECONDS):
                    self._save(self._checkpoint)
                    saved = time.monotonic()
        self._network.load_state_dict(self._best)
        if self._checkpoint:
            self._checkpoint.unlink(missing_ok=True)
        return self._network.layers()

    def _loss(self, rows: IndexArray) -> torch.Tensor:
        inputs = torch.from_numpy(self._scaled(self._traces[rows])).to(self._device)
        return functional.cross_entropy(
            self._network(inputs), torch.from_numpy(self._secret[rows]).to(self._device).long()
        )

    def _learn(self, rows: IndexArray, fraction: float) -> None:
        cycle = np.interp(fraction, [0, 0.4, 0.8, 1], [0.1, 1, 0.1, 0.001]) if self._plan.one_cycle else 1
        self._optimiser.param_groups[0]["lr"] = float(self._plan.learning_rate * cycle)
        self._optimiser.zero_grad()
        torch.autograd.backward(self._loss(rows))
        self._optimiser.step()
        self._step += 1

    def _keep_if_best(self) -> None:
        self._network.eval()
        with torch.no_grad():
            loss = sum(
                float(self._loss(rows := self._held_out[part])) * len(rows) for part in spans(len(self._held_out), 500)
            )
        self._network.train()
        state = self._network.state_dict()
        if not np.isfinite(loss) or not all(tensor.isfinite().all() for tensor in state.values()):
            raise InputError(f"the training of {self._name} diverged; lower --learning-rate")
        if loss <= self._best_loss:
            self._best_loss = loss
            self._best = {name: tensor.clone() for name, tensor in state.items()}

    def _digest(self) -> str:
        """Differs between trainings that must not resume from each other."""
        plan = (self._plan.epochs, self._plan.batch_size, self._plan.learning_rate, self._seed, len(self._held_out))
        digest = hashlib.sha256(repr((plan, self._traces.shape, self._traces.dtype.str)).encode())
        digest.update(self._secret.tobytes())
        for _, block in chunks(self._traces):
            digest.update(block.tobytes())
        return digest.hexdigest()[:12]

    def _save(self, path: Path) -> None:
        groups = {"now": self._network.state_dict(), "best": self._best, **self._optimiser.state_dict()["state"]}
        tensors = {
            f"{group}/{name}": tensor.cpu().numpy() for group, state in groups.items() for name, tensor in state.items()
        }
        write_stored(path, "checkpoint", Stored(tensors, {"step": self._step, "best_loss": self._best_loss}))

    def _resume(self, path: Path) -> None:
        stored = read_stored(path, "checkpoint")
        with reading(path, "a checkpoint of this training"):
            groups: dict[str, dict[str, torch.Tensor]] = {"best": {}}
            for full_name, tensor in stored.tensors.items():
                group, name = full_name.split("/")
                groups.setdefault(group, {})[name] = torch.tensor(tensor)
            self._network.load_state_dict(groups.pop("now"))
            self._best = groups.pop("best")
            state = {int(index): tensors for index, tensors in groups.items()}
            self._optimiser.load_state_dict({**self._optimiser.state_dict(), "state": state})
            self._step = stored.settings["step"]
            self._best_loss = stored.settings["best_loss"]
