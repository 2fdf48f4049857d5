"""The training loop. The run supplies the batches, and the method the losses."""

from contextlib import closing, nullcontext
from functools import partial

from torch import Tensor, nn

from ._run import TrainingRun
from ._training_data import Loss, MicroBatch, TrainRow

MAX_GRADIENT_NORM = 1.0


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
