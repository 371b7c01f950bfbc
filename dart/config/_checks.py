"""Settings that are each of the right type, but wrong in form or wrong together."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from dart._support.templates import RESERVED_TEMPLATE_ARGUMENTS
from dart._support.tool_calls import STYLES
from dart.config._fields import value_of
from dart.config._kind_checks import kind_conflicts
from dart.config._learning_checks import learning_conflicts
from dart.config._models import STARTS
from dart.config._problems import Conflict, suggest
from dart.config._recipe_checks import recipe_conflicts
from dart.config._schema import Config

OWN_FLAGS = ("--host", "--port", "--api-key", "--served-model-name", "--tensor-parallel-size")
_SERVERS = {
    "policy.urls": ("policy.api_key", 8000),
    "env.urls": ("env.token", 50003),
    "judge.url": ("judge.api_key", 8001),
    "teacher.urls": ("teacher.api_key", 8001),
}
"""Each setting with addresses, the setting with their secret, and a port for an example."""


def find_conflicts(config: Config) -> Iterator[Conflict]:
    """Yield every conflict that shows without importing the user's code."""
    yield from _addresses(config)
    yield from _episodes(config)
    yield from kind_conflicts(config)
    yield from _policy(config)
    yield from _fleet(config)
    yield from learning_conflicts(config)
    yield from recipe_conflicts(config)


def _addresses(config: Config) -> Iterator[Conflict]:
    for key, (secret_key, port) in _SERVERS.items():
        urls = value_of(config, key) or ()
        for url in map(_split, [urls] if isinstance(urls, str) else urls):
            if url is None or url.scheme not in ("http", "https") or url.query or url.fragment:
                yield (key,), f'must hold addresses such as "http://127.0.0.1:{port}".'
            elif url.username or url.password:
                yield (key,), f"must not hold a login. Use {secret_key}."
        if not re.fullmatch(r"[!-~]*", value_of(config, secret_key) or ""):
            yield (secret_key,), "holds a space, a line break or a non-ASCII character. Remove it."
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


def _episodes(config: Config) -> Iterator[Conflict]:
    if config.tasks.names and config.tasks.file:
        yield ("tasks.file", "tasks.names"), "and tasks.names are both set. Keep one."
    if config.agent.drop_images > config.agent.max_images:
        yield ("agent.drop_images", "agent.max_images"), "is more than agent.max_images. Lower it."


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
    is_missing = policy.model.startswith("/") and not Path(policy.model).is_dir()
    has_copy = config.origin.start or (config.run.dir / STARTS).is_dir()
    if loaded_here and is_missing and not (policy.builder or has_copy):
        yield ("policy.model",), f"names the folder {policy.model}, which does not exist."
    if policy.tool_parser not in STYLES and not policy.gpus:  # vLLM has parsers of its own
        advice = suggest(policy.tool_parser, STYLES)
        yield ("policy.tool_parser", "policy.gpus"), f"cannot be {policy.tool_parser!r}. {advice}"
    for name in sorted(policy.template.keys() & RESERVED_TEMPLATE_ARGUMENTS):
        yield ("policy.template",), f"cannot have {name}, which dart itself decides. Remove it."
    devices = {"policy.device": policy.device}
    if config.train:
        devices["train.device"] = config.train.device
    if config.teacher:
        devices["teacher.device"] = config.teacher.device
    for key, device in devices.items():
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
            yield (key,), f"cannot be {device!r}. Use auto, cpu, mps, cuda or cuda:N."


def _split(url: str) -> SplitResult | None:
    try:
        parts = urlsplit(url)
        return parts if parts.hostname and parts.port != 0 and not re.search(r"\s", url) else None
    except ValueError:
        return None
