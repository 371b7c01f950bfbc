"""The variables that point a command's clients at the gateway, and at nothing else."""

import os

from dart._support.environment import no_proxy_variables
from dart.gateway._protocols import Endpoint

_NO_UPLOADS = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",  # it would send every prompt, with the episode's key
    "ANONYMIZED_TELEMETRY": "false",  # browser-use and Chroma
    "AGNO_TELEMETRY": "false",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "HAYSTACK_TELEMETRY_ENABLED": "false",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DO_NOT_TRACK": "1",
}
_TOKENS = ("ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
_HEADER_LISTS = ("ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS")
_KEY_HEADERS = ("authorization", "x-api-key")


def client_variables(endpoint: Endpoint) -> dict[str, str]:
    """Return what a command gets on top of dart's own variables."""
    root = endpoint.base_url.removesuffix("/v1")
    return {
        "OPENAI_BASE_URL": endpoint.base_url,
        "OPENAI_API_BASE": endpoint.base_url,  # LangChain and LiteLLM prefer it if it is set
        "OPENAI_API_KEY": endpoint.api_key,
        "ANTHROPIC_BASE_URL": root,
        "ANTHROPIC_API_URL": root,  # LangChain prefers it
        "ANTHROPIC_API_BASE": root,  # LiteLLM prefers it
        "ANTHROPIC_API_KEY": endpoint.api_key,
        **_over_inherited_credentials(endpoint.api_key),
        **{name: value for name, value in _NO_UPLOADS.items() if name not in os.environ},
        **no_proxy_variables(),
    }


def _over_inherited_credentials(key: str) -> dict[str, str]:
    """A client might send these in place of the key. An empty token would be a malformed header."""
    variables = {name: key for name in _TOKENS if name in os.environ}
    for name in os.environ.keys() & _HEADER_LISTS:
        lines = os.environ[name].splitlines()
        kept = [one for one in lines if one.partition(":")[0].strip().lower() not in _KEY_HEADERS]
        variables[name] = "\n".join(kept)
    return variables
