"""The training loop. Every model goes through it, on one worker or under DDP."""

from __future__ import annotations

import math
import time
from contextlib import closing, nullcontext

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from graphfill.config import TrainConfig
from graphfill.errors import GraphfillError
from graphfill.models.objective import Objective, Step
from graphfill.ops.tiles import in_bfloat16
from graphfill.runtime.process_group import ProcessGroup
from graphfill.runtime.termination import Stopped
from graphfill.training.checkpoints import Checkpoints
from graphfill.training.metrics import WorkerMetrics
from graphfill.training.replay import Replayed, TotalLoss
from graphfill.training.state import TrainingLog, TrainState
from graphfill.training.throughput import Throughput

WARM_UP_STEPS = 2  # left out of the throughput: they compile kernels and fill caches
VALIDATE_EVERY = (20, 100)  # once an epoch, within these numbers of steps
LOSS_SECONDS = 1.0  # reading the loss waits for a GPU, so there it is read no more often
LossTerms = dict[str, Tensor]


class Loop:
    """Trains `objective.model`, from the latest checkpoint if there is one."""

    def __init__(
        self,
        objective: Objective,
        config: TrainConfig,
        process_group: ProcessGroup,
        worker_metrics: WorkerMetrics,
        checkpoints: Checkpoints | None = None,
        checkpoint_every: float = math.inf,
    ) -> None:
        self.objective, self.config = objective, config
        self.process_group, self.worker_metrics = process_group, worker_metrics
        self.checkpoints, self.checkpoint_every = checkpoints, checkpoint_every
        total_loss = TotalLoss(objective.model, process_group.size)
        self.forward: nn.Module = Replayed(total_loss) if objective.pads_batches else total_loss
        if process_group.size > 1 or process_group.group:
            self.forward = DistributedDataParallel(
                self.forward,
                broadcast_buffers=False,
                find_unused_parameters=objective.find_unused_parameters,
            )
        self.state = TrainState(objective, process_group)
        if checkpoints and (checkpoint := process_group.broadcast(checkpoints.latest)):
            self.state.restore(checkpoint)
        assert config.epochs
        self.first_step = self.log.steps
        self.last_step = min(config.epochs * objective.steps_per_epoch, config.max_steps or 2**62)
        self.throughput = Throughput(process_group, worker_metrics)
        self._saved_at = self._read_at = time.monotonic()

    @property
    def log(self) -> TrainingLog:
        return self.state.log

    def run(self, validating: bool = True) -> None:
        """To the last step, or until patience ends. The model is left at its best weights."""
        log, process_group, worker_metrics = self.log, self.process_group, self.worker_metrics
        interval = min(max(self.objective.steps_per_epoch, VALIDATE_EVERY[0]), VALIDATE_EVERY[1])
        numbers = range(self.first_step, self.last_step)
        agreed_flags = process_group.any_async(False, False)
        with (
            worker_metrics.training(log.steps, self.last_step),
            closing(process_group.prefetch(self._sample, numbers)) as steps,
        ):
            self.throughput.start()
            while log.steps < self.last_step and log.stale_validations < (
                self.config.patience or math.inf
            ):
                with worker_metrics.stage("data"):
                    step = next(steps)
                terms = self._train_step(step)
                # A planner does the work of many steps before the first, and that must count.
                is_warm = log.steps == self.first_step + WARM_UP_STEPS < self.last_step
                if is_warm and not process_group.planner:
                    self.throughput.start()
                if validating and (log.steps % interval == 0 or log.steps == self.last_step):
                    self._validate(terms)

                # Workers act on the previous step's flags, so that none waits for the all-reduce.
                due = self._checkpoint_is_due()
                saving, stopping = (
                    agreed_flags() if process_group.size > 1 else (due, worker_metrics.stopping)
                )
                if saving or stopping:
                    self._save(stopping)
                agreed_flags = process_group.any_async(due and not saving, worker_metrics.stopping)
            agreed_flags()
            self.throughput.stop()
            saving, stopping = process_group.any_async(
                self._checkpoint_is_due(0.25), worker_metrics.stopping
            )()
            if saving or stopping:  # since scoring may take long too
                self._save(stopping)
        if validating:
            self.state.model.load_state_dict(self.state.best)

    def _sample(self, number: int) -> Step:
        with self.worker_metrics.timing("sample"), self.process_group.side_stream():
            return self.objective.step(number)

    def _train_step(self, step: Step) -> LossTerms:
        worker_metrics, process_group = self.worker_metrics, self.process_group
        with in_bfloat16() if self.config.precision == "bfloat16" else nullcontext():
            with worker_metrics.stage("forward"):
                loss, terms = self.forward(step.batch)
            with worker_metrics.stage("backward"):
                loss.backward()
        with worker_metrics.stage("optimize"):
            self.state.advance()
        if process_group.device.type == "cpu" or time.monotonic() - self._read_at > LOSS_SECONDS:
            self._read_at = time.monotonic()
            if not math.isfinite(value := loss.item()):
                self._finite_values(terms)
            worker_metrics.loss.set(value)
        worker_metrics.count_step(step.seeds, step.edges)
        self.throughput.count(step.seeds, step.edges)
        return terms

    def _finite_values(self, terms: LossTerms) -> dict[str, float]:
        values = {name: term.item() for name, term in terms.items()}
        if broken := [name for name, value in values.items() if not math.isfinite(value)]:
            raise self._diverged(f"The loss term {broken[0]} is")
        return values

    def _diverged(self, what: str) -> GraphfillError:
        return GraphfillError(f"{what} not finite at step {self.log.steps}. Lower --learning-rate.")

    def _validate(self, terms: LossTerms) -> None:
        with self.throughput.paused(), self.worker_metrics.stage("validate"):
            by_rank, log = self.process_group.all_gather(self._finite_values(terms)), self.log
            losses = {name: sum(values[name] for values in by_rank) for name in terms}
            scores = self.objective.validate(self.state.averaged)
            if not all(map(math.isfinite, scores.values())):
                raise self._diverged("The validation cost is")
            self.state.record_validation(scores.get("cost"))
            log.final_loss = sum(losses.values())
            log.history.append({"step": log.steps, "loss": losses, "validation": scores})
            self.worker_metrics.note = f"loss {log.final_loss:.4f}, best step {log.best_step}"

    def _checkpoint_is_due(self, fraction: float = 1.0) -> bool:
        return time.monotonic() - self._saved_at >= fraction * self.checkpoint_every

    def _save(self, stopping: bool) -> None:
        if self.checkpoints:
            with self.worker_metrics.stage("checkpoint"):
                if not self.state.is_finite():
                    raise self._diverged("The weights are")
                self.process_group.broadcast(
                    self.checkpoints.save, self.log.steps, self.state.to_checkpoint()
                )
            self.worker_metrics.last_checkpoint.set_to_current_time()
        self._saved_at = time.monotonic()
        if stopping:
            raise Stopped(f"Stopped by SIGTERM after step {self.log.steps}.")
