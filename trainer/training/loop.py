"""Restore, update, validate, save; then choose the best weights."""

import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

from cache_tools.compute.tensor_files import save_tensors
from cache_tools.errors import UserError
from cache_tools.reporting import log
from trainer import ranks
from trainer.config.schema import Training
from trainer.data.augmentation import augment
from trainer.data.batch import micro_batches
from trainer.models.transformer import Transformer
from trainer.runs.run_folder import CannotContinueError
from trainer.training.checkpoints import Checkpoints, History, sort_key
from trainer.training.monitor import Monitor, describe_scores
from trainer.training.signals import deferred_signals
from trainer.training.statistics import RunningStatistics
from trainer.training.stream import Mixture
from trainer.training.updater import MicroBatch, Updater, learning_rate
from trainer.training.validation import Validation

WEIGHTS = "weights.safetensors"
Validate = Callable[[Updater], Validation]
_LEAST_BETWEEN = 200  # updates, from one validation to the next
_REPORT_EVERY = 50  # updates; reading the statistics makes the host wait for the GPU


def total_updates(training: Training, mixture: Mixture) -> int:
    limits = (training.max_updates, training.epochs and training.epochs * mixture.updates_per_epoch)
    return min(limit for limit in limits if limit)


def fit(model: Transformer, mixture: Mixture, validator: Validate, training: Training, folder: Path) -> dict[str, Any]:
    """Train, leave the chosen weights in the model and in the folder, and return their validation scores."""
    try:
        updater = Updater(model, training, ranks.own_device(training.device))
        return Loop(updater, mixture, validator, training, folder).run()
    except RuntimeError as error:
        if "out of memory" not in str(error):  # in torch's words, and in CTranslate2's
            raise
        remedy = "Lower micro_batch_tokens or set gradient_checkpointing=true, and run the same command again."
        raise UserError(f"The GPU ran out of memory. {remedy}") from None


class Loop:
    def __init__(
        self, updater: Updater, mixture: Mixture, validator: Validate, training: Training, folder: Path
    ) -> None:
        self._updater, self._mixture, self._validator = updater, mixture, validator
        self._training, self._folder = training, folder
        self._checkpoints = Checkpoints(folder / "checkpoints", updater)
        self._statistics = RunningStatistics(updater.device)
        self._updates = total_updates(training, mixture)
        # Once an epoch, but not so often that validating takes most of the time, nor so rarely that a kill is costly.
        epoch = mixture.updates_per_epoch
        every = training.validate_every or min(epoch * -(-_LEAST_BETWEEN // epoch), 2000)
        self._validate_every = epoch if every == "epoch" else every

    def run(self) -> dict[str, Any]:
        history = self._checkpoints.restore()
        if history.update > self._updates:
            raise CannotContinueError(
                f"{self._folder} has had {history.update} updates, and epochs or max_updates now allows "
                f"{self._updates}. Raise it, or use a new out."
            )
        if not history.update and (self._folder / WEIGHTS).exists():
            raise CannotContinueError(
                f"{self._folder} is finished and its checkpoints are gone, so it cannot go on. Use a new out."
            )
        if history.update < self._updates:
            history.validations = self._scheduled(history).validations
        if history.update:
            log.info("Resuming after update %d", history.update)
        with deferred_signals() as received, closing(Monitor(self._folder, history.update, self._updates)) as monitor:
            try:
                self._train(history, monitor, received)
            except FloatingPointError:
                raise UserError(
                    f"The loss stopped being finite by update {history.update}. The checkpoints in {self._folder} are "
                    "from before that. Train again with a lower learning_rate, in a new out."
                ) from None
            monitor.write_metrics(history)
        # In case a kill cut the last save short.
        ranks.by_leader(lambda: self._checkpoints.retain(self._kept_updates(history)))
        return self._choose_weights(history)

    def _train(self, history: History, monitor: Monitor, received: list[int]) -> None:
        training = self._training
        for batches in self._prefetched(history.update):
            if history.since_best(training.stop_on) >= training.patience:
                log.info("Stopping: no better %s in %d validations", training.stop_on, training.patience)
                break
            if tokens := ranks.total(sum(len(batch.target_ids) for batch, _ in batches)):
                self._statistics.add(self._updater.update(history.update, batches, tokens), tokens)
            history.update += 1
            monitor.advance()
            if history.update % _REPORT_EVERY == 0:
                self._report(history, monitor)
            if history.update % self._validate_every == 0:
                self._validate(history, monitor)
            self._stop_if_asked(received, history, monitor)
        if history.update not in (row["update"] for row in history.validations):
            self._validate(history, monitor)
        self._stop_if_asked(received, history, monitor)

    def _report(self, history: History, monitor: Monitor) -> None:
        if means := self._statistics.take():
            monitor.trained(history.update, means, learning_rate(self._training, history.update - 1))

    def _stop_if_asked(self, received: list[int], history: History, monitor: Monitor) -> None:
        if ranks.total(len(received)):
            self._report(history, monitor)
            self._save(history)
            log.info("Saved after update %d. Run the same command to continue.", history.update)
            raise SystemExit(128 + (received[0] if received else signal.SIGTERM))

    def _prefetched(self, first: int) -> Iterator[list[MicroBatch]]:
        """Each update's batches, read and sent to the device while the update before it runs."""

        training = self._training

        def prepare(update: int) -> list[MicroBatch]:
            prepared, seed = [], (training.seed, update, ranks.rank())
            for task, pairs in self._mixture.update(update):
                varied = augment(pairs, task.pieces, training, task.max_tokens, seed)
                batches = micro_batches(varied, task.start_id, training.micro_batch_tokens, self._updater.device)
                prepared += [MicroBatch(batch, task.teacher) for batch in batches]
            return prepared

        with ThreadPoolExecutor(1) as reader:
            upcoming = reader.submit(prepare, first)
            for update in range(first, self._updates):
                batches, upcoming = upcoming.result(), reader.submit(prepare, update + 1)
                yield batches

    def _validate(self, history: History, monitor: Monitor) -> None:
        self._report(history, monitor)
        place = {"update": history.update, "epoch": history.update / self._mixture.updates_per_epoch}
        scores, samples = self._validator(self._updater)
        history.validations.append(place | scores)
        monitor.validated(history.validations[-1], samples, is_best=history.since_best(self._training.stop_on) == 0)
        self._save(history)
        monitor.write_metrics(history)
        self._statistics.restart_clock()

    def _save(self, history: History) -> None:
        ranks.by_leader(lambda: self._checkpoints.save(history, self._kept_updates(history)))

    def _kept_updates(self, history: History) -> set[int]:
        return {*self._best_updates(history), *self._best_updates(self._scheduled(history))}

    def _scheduled(self, history: History) -> History:
        """Drops the extra validation at a run's end, so that an extended run matches an uninterrupted one."""
        return History(
            history.update, [row for row in history.validations if row["update"] % self._validate_every == 0]
        )

    def _best_updates(self, history: History) -> list[int]:
        return [row["update"] for row in history.ranked(self._training.stop_on)[: self._training.keep_checkpoints]]

    def _choose_weights(self, history: History) -> dict[str, Any]:
        """The average of the kept checkpoints, unless the best one alone validates better."""
        model, stop_on = self._updater.model, self._training.stop_on
        kept, best = self._best_updates(history), history.ranked(stop_on)[0]
        scores, chosen = best, kept[:1]
        if self._training.average_checkpoints and len(kept) > 1:
            self._updater.averaged.load_state_dict(self._checkpoints.average(kept))
            averaged = self._validator(self._updater).scores
            if sort_key(averaged, stop_on) <= sort_key(best, stop_on):
                scores, chosen = averaged, kept
        model.load_state_dict(self._checkpoints.average(chosen))
        ranks.by_leader(lambda: save_tensors(self._folder / WEIGHTS, model.state_dict()))
        log.info("Chose the weights of update %s: %s", " + ".join(map(str, sorted(chosen))), describe_scores(scores))
        summary = {"updates": history.update, "chosen": sorted(chosen), "loss": scores["loss"]}
        return summary | ({"greedy_bleu": scores["bleu"]} if "bleu" in scores else {})
