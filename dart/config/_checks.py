"""Settings that are each of the right type, but wrong in form or wrong together."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from dart.config._problems import suggest
from dart.config._schema import Config

Conflict = tuple[tuple[str, ...], str]
"""The keys involved, with the one to blame first, and the rest of a sentence about it."""

_ENV_KINDS = ("miniwob",)


def find_conflicts(config: Config) -> Iterator[Conflict]:
    yield from _addresses(config)
    yield from _environment(config)
    yield from _policy(config)
    if config.train:
        yield from _training(config)


def _addresses(config: Config) -> Iterator[Conflict]:
    for key, urls in (("policy.urls", config.policy.urls), ("env.urls", config.env.urls)):
        for url in map(_split, urls):
            if url is None or url.scheme not in ("http", "https") or url.query or url.fragment:
                yield (key,), 'must hold addresses such as "http://127.0.0.1:8000".'
            elif url.username or url.password:
                yield (key,), "must not hold a login. Use policy.api_key or env.token."
    for key, secret in (("policy.api_key", config.policy.api_key), ("env.token", config.env.token)):
        if not re.fullmatch(r"[!-~]*", secret):
            yield (key,), "holds a space, a line break or a non-ASCII character. Remove it."
    if config.store.url:
        url = _split(config.store.url)
        if url is None or url.scheme != "mysql" or not re.fullmatch(r"/[^/@]+", url.path):
            yield (
                ("store.url",),
                'must look like "mysql://user:${DB_PASSWORD}@host/database", or be left out for '
                "SQLite. A password with special characters is safe in ${...}.",
            )
        elif url.query or url.fragment:
            yield ("store.url",), "takes no options. Remove what follows the database's name."


def _environment(config: Config) -> Iterator[Conflict]:
    kind, tasks = config.env.kind, config.tasks
    if kind not in _ENV_KINDS and not re.fullmatch(r"\w[\w.]*:\w+", kind):
        advice = suggest(kind, [*_ENV_KINDS, "package.module:factory"])
        yield ("env.kind",), f"cannot be {kind!r}. {advice}"
    if tasks.names and tasks.file:
        yield ("tasks.file", "tasks.names"), "and tasks.names are both set. Keep one."
    if kind == "miniwob" and not (tasks.names or tasks.file):
        yield (
            ("tasks.names", "tasks.file", "env.kind"),
            'is missing. Add names = ["click-button"] under [tasks].',
        )


def _policy(config: Config) -> Iterator[Conflict]:
    policy = config.policy
    loaded_here = config.train or not policy.urls
    if loaded_here and policy.model.startswith("/") and not Path(policy.model).is_dir():
        yield ("policy.model",), f"names the folder {policy.model}, which does not exist."
    if config.env.observe == "screenshot" and loaded_here:
        yield (
            ("env.observe", "policy.urls"),
            'is "screenshot", but the learner and the embedded server take only text. '
            'Use "text", or collect from policy.urls without [train].',
        )
    devices = {"policy.device": policy.device, "train.device": (config.train or policy).device}
    for key, device in devices.items():
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device) and (
            config.train or key == "policy.device"
        ):
            yield (key,), f"cannot be {device!r}. Use auto, cpu, mps, cuda or cuda:N."


def _training(config: Config) -> Iterator[Conflict]:
    if config.rollout.group_size < 2:
        yield ("rollout.group_size",), "must be at least 2: training compares a group's rewards."
    if config.policy.temperature != 1:
        yield (
            ("policy.temperature",),
            "must be 1 for training, because servers report logprobs from before temperature. "
            "For evaluations, set eval.temperature.",
        )


def _split(url: str) -> SplitResult | None:
    try:
        parts = urlsplit(url)
        return parts if parts.hostname and parts.port != 0 and not re.search(r"\s", url) else None
    except ValueError:
        return None
