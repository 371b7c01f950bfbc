"""One run, from its config to its summary."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import anyio
from structlog.typing import FilteringBoundLogger

from dart._support.retries import hearing_retries
from dart.actors import ErrorDict, Fault, RemoteError, describe
from dart.app._checks import Caution, local_checks
from dart.app._eval_target import EvalTarget
from dart.app._log import open_log
from dart.app._method_checks import require_scoring
from dart.app._model import prepare_model
from dart.app._parts import load_parts
from dart.app._progress import Observer
from dart.app._start import pin_start
from dart.app._tree import Tree
from dart.config import Config, ConfigError, unread_settings
from dart.envs import Check
from dart.records import RunState, Summary, Task
from dart.rollout import Player
from dart.store import Store, open_for_run
from dart.tasks import TaskSplit, split_tasks

_LAST_WRITE_TIMEOUT = 10


def backend_options(config: Config) -> dict[str, Any]:
    """Return the arguments with which anyio runs on the event loop of `run.backend`."""
    if config.run.backend == "trio":
        return {"backend": "trio"}
    return {"backend": "asyncio", "backend_options": {"use_uvloop": config.run.backend == "uvloop"}}


async def run_observed(
    config: Config, observer: Observer, target: EvalTarget | None = None
) -> Summary:
    """Run or resume. Whatever goes wrong is raised as a `ConfigError` or a `RemoteError`."""
    try:
        if target is None:  # a target's model is ready
            config = await prepare_model(config, observer)
        player, tasks = load_parts(config)
        return await run_parts(player, tasks, observer, target)
    except Exception as exception:  # noqa: BLE001 - raised again as data
        error = describe(exception)
        if error["type"] == ConfigError.__name__:
            raise ConfigError(*error["message"].splitlines()) from None
        raise RemoteError(error) from None


async def run_parts(
    player: Player, tasks: Sequence[Task], observer: Observer, target: EvalTarget | None = None
) -> Summary:
    """Open the store, and run the supervisor tree to its end. With a `target`, only evaluate."""
    config = player.config
    split = split_tasks(config, tasks)
    if target:
        split = TaskSplit((), split.eval)

    def report_outage(fault: Fault) -> None:
        log.warning("outage", error=describe(fault), message=f"Waiting for the store. {fault}")

    def report_recovery() -> None:
        log.info("recovered", boundary="store")

    async with open_for_run(config, report_outage, tasks, report_recovery) as (store, reader):
        with (
            open_log(store.folder.logs / "dart.jsonl", observer) as log,
            hearing_retries(lambda error: log.info("retry", error=error)),
        ):
            if target is None:
                pin_start(config)
            before = await reader.counts()
            verb = "Resuming" if before.scored else "Starting"
            log.info("run", message=f"{verb} {config.policy.model} in {store.folder.path}")
            player.use_log(log)
            if target is None:  # `dart eval` has warned of the config as it was written
                for unread in unread_settings(config):
                    log.warning("unread", message=unread)
            await store.set_tasks(tasks)
            for task in tasks:
                if task.unsupported:
                    log.warning("set_aside", message=f"Set aside {task.id}: {task.unsupported}.")
            warning = split.overlap_warning(await reader.trained_tasks())
            if warning and config.train and config.eval.episodes != 0:
                log.warning("overlap", message=warning)
            tree = Tree(player, split, store, reader, before, log, observer, target)
            state: RunState = "interrupted"
            error = None
            try:
                for check in (*player.quick_checks(), *local_checks(config, split.train)):
                    await _run_check(check, log)
                await require_scoring(config)
                await tree.run()
                if config.train and config.eval.episodes != 0:
                    _require_final_evaluation(await reader.summary())
                state = "finished"
            except Exception as exception:
                state = "failed"
                error = describe(exception)
                raise
            finally:
                log.info("ended", state=state, error=error, loop_lag_p99_ms=tree.lag.p99_ms())
                await _record_end(tree, store, state, error)
            return await reader.summary()


def _require_final_evaluation(summary: Summary) -> None:
    if all(result.version != summary.policy_version for result in summary.evals):
        raise Fault(
            f"the evaluation of version {summary.policy_version} gave only faults. "
            "The same command tries it again."
        ) from (RemoteError(summary.last_fault) if summary.last_fault else None)


async def _record_end(tree: Tree, store: Store, state: RunState, error: ErrorDict | None) -> None:
    """A run that is stopping does not wait out an outage of the store."""
    if state == "finished":
        await tree.incidents.save()
        await store.end(state)
        return
    with anyio.move_on_after(_LAST_WRITE_TIMEOUT, shield=True), suppress(Fault):
        await tree.incidents.save()
        await store.end(state, error)


async def _run_check(check: Check, log: FilteringBoundLogger) -> None:
    try:
        await check.run()
    except Caution as caution:
        log.warning("caution", message=f"{caution}.")
