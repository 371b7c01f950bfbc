"""Settings that are each of the right type, but wrong in form or wrong together."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from dart.config._agent_checks import agent_conflicts
from dart.config._code import names_code
from dart.config._learning_checks import learning_conflicts
from dart.config._problems import Conflict, suggest
from dart.config._schema import Config

_ENV_KINDS = ("miniwob", "osworld")
OWN_FLAGS = ("--host", "--port", "--api-key", "--served-model-name", "--tensor-parallel-size")


def find_conflicts(config: Config) -> Iterator[Conflict]:
    yield from _addresses(config)
    yield from _environment(config)
    yield from agent_conflicts(config)
    yield from _osworld(config)
    yield from _policy(config)
    yield from _fleet(config)
    yield from learning_conflicts(config)


def _addresses(config: Config) -> Iterator[Conflict]:
    servers = (("policy.urls", config.policy.urls, 8000), ("env.urls", config.env.urls, 50003))
    for key, urls, port in servers:
        for url in map(_split, urls):
            if url is None or url.scheme not in ("http", "https") or url.query or url.fragment:
                yield (key,), f'must hold addresses such as "http://127.0.0.1:{port}".'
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
    if kind not in (*_ENV_KINDS, "none") and not names_code(kind):
        advice = suggest(kind, [*_ENV_KINDS, "package.module:factory"])
        yield ("env.kind",), f"cannot be {kind!r}. {advice}"
    if tasks.names and tasks.file:
        yield ("tasks.file", "tasks.names"), "and tasks.names are both set. Keep one."
    if kind == "osworld" and not (tasks.names or tasks.file):
        yield ("tasks.file", "tasks.names"), "is missing. Name a task list under [tasks]."
    if kind == "miniwob" and not (tasks.names or tasks.file or tasks.generator):
        yield (
            ("tasks.names", "tasks.file", "env.kind", "agent.kind"),
            'is missing. Add names = ["click-button"] under [tasks].',
        )


def _osworld(config: Config) -> Iterator[Conflict]:
    env, python = config.env, config.osworld.python
    if env.kind != "osworld":
        if config.osworld.upstream_rules:
            yield ("osworld.upstream_rules", "env.kind"), 'needs env.kind = "osworld". Remove it.'
        return
    if not env.urls:
        yield (
            ("env.urls",),
            'is missing. Add the emulator server, urls = ["http://127.0.0.1:50003"], under [env], '
            "or set OSWORLD_BASE_URL.",
        )
    if not env.token:
        yield ("env.token",), "is missing. Set OSWORLD_TOKEN, in the environment or in .env."
    if not config.tasks.root:
        yield ("tasks.root",), "is missing. Name the folder that holds <domain>/<id>.json."
    if python and not shutil.which(python):
        yield ("osworld.python",), f"names {python}, which is not a program. Correct or remove it."
    if max(env.settle_after_reset, 3 * env.settle_after_action) >= env.timeout:
        yield ("env.timeout",), "leaves no time for the screen to settle. Raise it."


def _fleet(config: Config) -> Iterator[Conflict]:
    policy = config.policy
    if policy.gpus and policy.urls:
        yield ("policy.gpus", "policy.urls"), "and policy.urls are both set. Keep one."
    elif len(set(policy.gpus)) < len(policy.gpus):
        yield ("policy.gpus",), "names a GPU twice. Keep one."
    if len(policy.gpus) % policy.tensor_parallel:
        yield ("policy.tensor_parallel", "policy.gpus"), "must divide the number of policy.gpus."
    for argument in policy.vllm_args:
        if (flag := argument.partition("=")[0].replace("_", "-")) in OWN_FLAGS:
            yield ("policy.vllm_args",), f"holds {flag}, which dart sets itself. Remove it."
        elif flag == "--hf-token":
            yield ("policy.vllm_args",), "holds a token, which others could read. Export HF_TOKEN."
        elif flag.startswith("--mm-processor-kwargs"):
            yield (
                ("policy.vllm_args",),
                "sets how images are processed, which the learner must do alike. "
                "Use policy.max_pixels or policy.processor.",
            )


def _policy(config: Config) -> Iterator[Conflict]:
    policy = config.policy
    loaded_here = config.train or not policy.urls
    if loaded_here and policy.model.startswith("/") and not Path(policy.model).is_dir():
        yield ("policy.model",), f"names the folder {policy.model}, which does not exist."
    if config.uses_screenshots and config.env.observe == "text":
        yield ("env.observe",), 'cannot be "text" with OSWorld, UI-TARS or the clicker. Remove it.'
    if any(re.search(r"m(ax|in)_pixels", key) for key in policy.processor) and (
        config.agent.kind == "uitars"
    ):
        yield ("policy.processor",), "sets the image size. Use policy.max_pixels."
    devices = {"policy.device": policy.device, "train.device": (config.train or policy).device}
    for key, device in devices.items():
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device) and (
            config.train or key == "policy.device"
        ):
            yield (key,), f"cannot be {device!r}. Use auto, cpu, mps, cuda or cuda:N."


def _split(url: str) -> SplitResult | None:
    try:
        parts = urlsplit(url)
        return parts if parts.hostname and parts.port != 0 and not re.search(r"\s", url) else None
    except ValueError:
        return None
