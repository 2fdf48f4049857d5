"""transformers' Trainer, fed by a run that keeps its own place.

Trainer fixes the length of an epoch and pickles its checkpoints, so it is given one stream of
batches and saves nothing.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

from .._devices import choose_device
from .._errors import InputError
from ._course import Loss, Piece, Row
from ._request import Request
from ._run import Run

ENDLESS = 2**62  # the run says when it is over
SHARDING = ("ACCELERATE_USE_DEEPSPEED", "ACCELERATE_USE_FSDP", "ACCELERATE_USE_MEGATRON_LM")


class _Arguments(TrainingArguments):
    @property
    def n_gpu(self) -> int:
        """Several GPUs take a process each. DataParallel would copy the model without its hooks."""
        return min(super().n_gpu, 1)


def start_processes(request: Request) -> TrainingArguments:
    """Join the other processes, if a launcher started any."""
    if any(os.environ.get(name, "").lower() in ("1", "true") for name in SHARDING):
        raise InputError("train needs the whole model in each process: no DeepSpeed and no FSDP")
    if request.device is None:
        on_cpu = torch.accelerator.current_accelerator(check_available=True) is None
    elif (device := choose_device(request.device)).index:
        raise InputError("choose the GPU with CUDA_VISIBLE_DEVICES, and leave out its number here")
    else:
        on_cpu = device.type == "cpu"
    return _Arguments(
        output_dir=str(request.out),
        use_cpu=on_cpu,
        max_steps=ENDLESS,
        lr_scheduler_type="constant",  # the run sets the rate
        max_grad_norm=1.0,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )


class _Objective(nn.Module):
    """Runs a whole loss as one forward pass, however often that calls the model.

    It is this module that accelerate wraps, so the model itself stays as it is.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, loss: Loss) -> Tensor:
        return loss()


class _StepEnd(TrainerCallback):
    def __init__(self, run: Run) -> None:
        self.run = run

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.run.end_step()
        control.should_training_stop = self.run.finished


class MethodTrainer(Trainer):
    def __init__(self, run: Run, arguments: TrainingArguments, accumulate: int, bf16: bool) -> None:
        super().__init__(
            _Objective(run.course.model),
            arguments,
            optimizers=(run.optimizer, None),
            callbacks=[_StepEnd(run)],
        )
        self.remove_callback(PrinterCallback)
        self.run, self.accumulate, self.bf16 = run, accumulate, bf16
        self.stream = run.steps()

    def get_train_dataloader(self) -> Iterator[dict[str, list[Row]]]:  # type: ignore[override]
        return ({"rows": rows} for rows in self.stream)

    def training_step(
        self, model: nn.Module, inputs: Any, num_items_in_batch: Any = None
    ) -> Tensor:
        run, rows = self.run, inputs["rows"]
        run.start_step()
        model.train()
        own = run.team.share(rows)
        pieces = [own[start :: self.accumulate] for start in range(min(self.accumulate, len(own)))]
        for piece in pieces:
            self._train_on(model, piece, len(rows), counts=True, final=piece is pieces[-1])
        if not own:  # the others wait for this process's gradient
            self._train_on(model, rows[:1], len(rows), counts=False, final=True)
        return run.step_loss

    def _train_on(
        self, wrapped: nn.Module, rows: Sequence[Row], whole: int, counts: bool, final: bool
    ) -> None:
        run, share = self.run, counts * len(rows) / whole

        def learn(loss: Loss, last: bool) -> None:
            # Gradients pile up in each process, and the batch's very last pass averages them all.
            with nullcontext() if last and final else self.accelerator.no_sync(wrapped):
                value = share * wrapped(loss)
                self.accelerator.backward(run.team.size * value)
            run.step_loss += value.detach()

        answer = partial(run.course.answer, bf16=self.bf16)
        originals = [row.input for row in rows]
        run.method.train_on(Piece(*run.course.batch(rows), whole, counts, answer, learn, originals))
