"""The training loop: which batch comes next, and what a checkpoint must hold."""

import math
import time
from collections.abc import Generator
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn

from .._reports.intervals import wilson
from .._runs.folder import Checkpoint, adam_state, damaged, write_checkpoint
from .._runs.progress import Progress
from .._support.errors import InputError
from .._support.files import MALFORMED, Record
from .._support.seeds import derive_seed
from ._folder import CHECKPOINT
from ._plan import TrainingRequest
from ._pool import Attacker
from ._processes import ProcessGroup
from ._result import describe_epoch
from ._training_data import Loss, Method, MicroBatch, TrainingData, TrainRow, batches, hold_out

ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")
MAX_GRADIENT_NORM = 1.0


@dataclass
class EpochState:
    """How far the current epoch has come."""

    attacked: int = 0
    pool: list[TrainRow] = field(default_factory=list)
    steps: int = 0
    loss: float = 0.0  # summed over its rows
    seconds: float = 0.0


class TrainingRun:
    def __init__(
        self,
        request: TrainingRequest,
        data: TrainingData,
        method: Method,
        attacker: Attacker | None,
        processes: ProcessGroup,
        progress: Progress,
    ) -> None:
        self.request, self.schedule, self.processes = request, request.schedule, processes
        self.data, self.method, self.attacker, self.progress = data, method, attacker, progress
        self.rows, self.held = hold_out(data.rows, self.schedule.held_out, self.schedule.seed)
        self.optimizer = _adam(data.model, self.schedule.weight_decay)
        self.history: list[Record] = []
        self.epoch = EpochState()
        self.step_loss = torch.zeros((), device=processes.device)  # this process's part of the mean
        self._batches: list[list[TrainRow]] = []
        self._saved = self._timed = time.monotonic()

    @property
    def finished(self) -> bool:
        return len(self.history) >= self.schedule.epochs

    def steps(self) -> Generator[list[TrainRow], None, None]:
        """The batches that are left. `end_step` must follow each."""
        while not self.finished:
            number, seed = len(self.history), self.schedule.seed
            self._fill_pool()
            rows, order = [*self.rows, *self.epoch.pool], derive_seed(seed, "order", number)
            self._batches = batches(rows, self.data.size, self.schedule.batch_size, order)
            noun = f"steps of epoch {number + 1}"
            with self.progress.counting(self.epoch.steps, len(self._batches), noun):
                yield from self._batches[self.epoch.steps :]

    def start_step(self) -> None:
        number, step = len(self.history), self.epoch.steps
        # Seeded afresh, so that a checkpoint needs no generator's state.
        seed = derive_seed(self.schedule.seed, "step", number, step, self.processes.rank)
        self.processes.seed(seed)
        for group in self.optimizer.param_groups:
            group["lr"] = self.schedule.rate(number + (step + 0.5) / len(self._batches))
        self.step_loss.zero_()

    def end_step(self) -> None:
        loss = float(self.processes.all_sum(self.step_loss))
        self._check_finite(loss)
        self.method.end_step(self.processes.all_sum)
        self.epoch.loss += loss * len(self._batches[self.epoch.steps])
        self.epoch.steps += 1
        self.progress.advance(1, 0)
        if self.epoch.steps < len(self._batches):
            self._save_if_due()
            return
        self.history.append(self._summary())
        self.epoch = EpochState()
        if not self.finished:
            self.progress.say(describe_epoch(self.history[-1]))
        self._save()

    def _check_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise InputError(
                f"training diverged in step {self.epoch.steps + 1} of epoch "
                f"{len(self.history) + 1}. Try a lower --learning-rate or --precision fp32."
            )

    def _fill_pool(self) -> None:
        if self.attacker is None:
            return
        number, epoch = len(self.history), self.epoch
        chosen = self.attacker.rows_to_attack(self.rows, number, self.schedule.seed)
        seed, left = derive_seed(self.schedule.seed, "attack", number), chosen[epoch.attacked :]
        self.data.model.eval()
        with self.progress.counting(epoch.attacked, len(chosen), "rows attacked"):
            rounds = self.attacker.rounds(left, seed, self.processes, self.progress.advance)
            for count, found in rounds:
                epoch.attacked += count
                epoch.pool += found
                self._save_if_due()

    def _summary(self) -> Record:
        epoch, n = self.epoch, len(self.held)
        rows = len(self.rows) + len(epoch.pool)
        # The last step's loss was measured before its update.
        self._check_finite(sum(float(w.detach().sum()) for w in self.data.model.parameters()))
        correct = self._count_correct()
        low, high = wilson(correct, n) if n else (None, None)
        self._keep_time()
        return {
            "epoch": len(self.history) + 1,
            "rows": rows,
            "attacked": epoch.attacked,
            "added": len(epoch.pool),
            "loss": epoch.loss / rows,
            "seconds": epoch.seconds,
            "n": n,
            "accuracy": correct / n if n else None,
            "low": low,
            "high": high,
        }

    @torch.no_grad()
    def _count_correct(self) -> int:
        """In float32, as the saved model will run."""
        self.data.model.eval()
        size = math.ceil(self.schedule.batch_size / self.processes.size / self.request.accumulate)
        correct = torch.zeros((), dtype=torch.long, device=self.processes.device)
        for rows in self.processes.shard(batches(self.held, self.data.size, size, seed=0)):
            inputs, targets = self.data.batch(rows)
            correct += (self.data.forward(inputs).logits.argmax(1) == targets).sum()
        return int(self.processes.all_sum(correct))

    def _keep_time(self) -> None:
        before, self._timed = self._timed, time.monotonic()
        self.epoch.seconds += self._timed - before

    def _save_if_due(self) -> None:
        if time.monotonic() - self._saved >= 60 * self.request.checkpoint_minutes:
            self._save()

    def _save(self) -> None:
        if self.processes.is_main:
            self._keep_time()
            moments = {
                f"adam.{index}.{name}": state[name]
                for index, state in self.optimizer.state_dict()["state"].items()
                for name in ADAM_STATE
            }
            position = {"history": self.history, "epoch": vars(self.epoch)}
            checkpoint = Checkpoint(position, self._tensors() | moments)
            write_checkpoint(self.request.out / CHECKPOINT, checkpoint)
        self._saved = time.monotonic()

    def _tensors(self) -> dict[str, Tensor]:
        owners = {"model": self.data.model.state_dict(), "method": self.method.tensors()}
        return {f"{owner}.{n}": t for owner, tensors in owners.items() for n, t in tensors.items()}

    def resume(self, checkpoint: Checkpoint) -> None:
        position, stored = checkpoint
        moments: dict[int, dict[str, Tensor]] = {}
        try:
            for name, tensor in self._tensors().items():
                tensor.copy_(stored.pop(name).view_as(tensor))
            weights = [w for group in self.optimizer.param_groups for w in group["params"]]
            for index in {int(key.split(".")[1]) for key in stored}:
                own = {name: stored[f"adam.{index}.{name}"] for name in ADAM_STATE}
                moments[index] = adam_state(own, weights[index])
            self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
            self.history, self.epoch = list(position["history"]), EpochState(**position["epoch"])
            self.epoch.pool = [TrainRow(tuple(texts), target) for texts, target in self.epoch.pool]
            done = f"{len(self.history)} epoch(s) and {self.epoch.steps:,d} step(s)"
            _ = list(map(describe_epoch, self.history)), self.epoch.loss + self.epoch.seconds
        except (*MALFORMED, RuntimeError) as error:
            raise damaged(self.request.out / CHECKPOINT) from error
        self.progress.say(f"Resuming after {done}.")


def _adam(model: nn.Module, weight_decay: float) -> torch.optim.Optimizer:
    weights = list(model.parameters())
    groups = [
        {"params": [w for w in weights if w.ndim > 1], "weight_decay": weight_decay},
        {"params": [w for w in weights if w.ndim <= 1], "weight_decay": 0.0},  # biases and norms
    ]
    return torch.optim.AdamW(groups, fused=weights[0].device.type in ("cpu", "cuda"))


class _LossModule(nn.Module):
    """Runs a whole loss as one forward pass, however often that calls the model.

    It is this module that accelerate wraps, so the model itself stays as it is.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, loss: Loss) -> Tensor:
        return loss()


def train_to_end(run: TrainingRun, bf16: bool) -> None:
    accelerator, count = run.processes.accelerator, run.request.accumulate
    model = accelerator.prepare_model(_LossModule(run.data.model))
    forward = partial(run.data.forward, bf16=bf16)

    def accumulate(rows: list[TrainRow], total_rows: int, counts: bool, final: bool) -> None:
        def backward(loss: Loss, last: bool) -> None:
            # Gradients pile up in each process, and the batch's very last pass averages them all.
            with nullcontext() if last and final else accelerator.no_sync(model):
                value = counts * len(rows) / total_rows * model(loss)
                (run.processes.size * value).backward()
            run.step_loss += value.detach()

        originals = [row.input for row in rows]
        batch = MicroBatch(*run.data.batch(rows), total_rows, counts, forward, backward, originals)
        run.method.train_on(batch)

    with closing(run.steps()) as batches:  # an error must take the progress bar down too
        for rows in batches:
            run.start_step()
            model.train()
            own = list(run.processes.shard(rows))
            starts = range(min(count, len(own)))
            for start in starts:
                accumulate(own[start::count], len(rows), counts=True, final=start == starts[-1])
            if not own:  # the others wait for this process's gradient
                accumulate(rows[:1], len(rows), counts=False, final=True)
            nn.utils.clip_grad_norm_(model.parameters(), MAX_GRADIENT_NORM)
            run.optimizer.step()
            run.optimizer.zero_grad()
            run.end_step()
