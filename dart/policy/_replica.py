"""One model server, and the weights that it holds."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import anyio
import httpx

from dart._support.templates import SystemRole
from dart.actors import Fault, Signal
from dart.config._models import is_adapter
from dart.policy._protocol import Completion, decode_chat
from dart.policy._server_client import Refused, ServerClient, Unanswered, unfit
from dart.policy._thinking import PromptEndings

_CHAT = "/v1/chat/completions"
_LOAD = "/v1/load_lora_adapter"
_MISSES_TO_GIVE_UP = 400
_PAUSED = "Generation is paused"
_RELOAD_FLAGS = "Use vLLM 0.35 with VLLM_SERVER_DEV_MODE=1."
_LORA_FLAGS = "Start vLLM with --enable-lora and VLLM_ALLOW_RUNTIME_LORA_UPDATING=1."


@dataclass(frozen=True)
class Weights:
    """The base model, an adapter on it, or a full checkpoint in its place."""

    version: int
    name: str
    adapter: Path | None = None
    checkpoint: Path | None = None

    def full_part(self, base: "Weights") -> "Weights":
        return self if self.checkpoint else base


Choose = Callable[[Weights | None], Weights]
"""From the full weights that a server holds, to the weights that it should answer with."""


class ReloadFailed(Fault):
    """The server stays paused, since its next request would kill it."""


class Replica:
    def __init__(
        self, server_client: ServerClient, base: Weights, *, may_reload: bool = False
    ) -> None:
        """With `may_reload`, full weights that an earlier start left on it are replaced."""
        self.server_client = server_client
        self.name = server_client.url
        """For reports. One of dart's own servers keeps it when a restart changes its port."""
        self._may_reload = may_reload
        self.sessions = 0
        self.healthy = True
        """Whether its last answer was a good one."""
        self.in_doubt = False
        """Whether a request has failed or been left since its last good probe."""
        self.left_out = False
        """Whether it failed a probe or a publication, and gets no work that another can do."""
        self.swapping = False
        self.keeps_images = False
        """Whether an image that it was sent can be named by its hash from then on."""
        self.takes_tools = False
        """Whether it shows tools to the model and reads its calls. If not, dart does both."""
        self.system_role: SystemRole = "anywhere"
        self.unused_arguments: list[str] = []
        """The keys of `policy.template` that its chat template does not seem to read."""
        self.prompt_endings = PromptEndings(server_client, base.name)
        self._misses = 0
        self._adapters: set[str] = set()
        self._base = base
        self._holds: Weights | None = base
        """Its full weights. None when they are unknown or half replaced."""
        self._in_flight: Counter[str] = Counter()
        self._loading = anyio.Lock()
        self._unanswered_load: Fault | None = None
        self._changed = Signal()
        self._doubted = Signal()

    def doubt(self) -> None:
        """Have it probed, and prefer other servers until then."""
        self.healthy = False
        self.in_doubt = True
        self._doubted.notify()

    async def wait_for_doubt(self) -> None:
        while not self.in_doubt:
            await self._doubted.subscribe().wait()

    def note_image_cache(self, *, hit: bool) -> None:
        """A cache that misses on over a third of calls costs more requests than it saves bytes."""
        self._misses = max(self._misses + (-1 if hit else 2), 0)
        self.keeps_images &= self._misses < _MISSES_TO_GIVE_UP

    def __str__(self) -> str:
        return str(self.server_client)

    async def chat(
        self, client: httpx.AsyncClient, choose: Choose, body_for: Callable[[str], list[bytes]]
    ) -> tuple[Completion, Weights]:
        """Also gives the weights that answered. They are chosen anew after every wait."""
        try:
            completion, weights = await self._chat(client, choose, body_for)
            if not (self._may_reload and _has_left_over_weights(completion, weights)):
                self._verify_label(completion, weights)
                return completion, weights
        except Refused as refusal:
            if not (self._may_reload and _PAUSED in str(refusal)):
                raise
        # An earlier start left its weights on the server, or ended during a reload.
        self._may_reload, self._holds = False, None
        return await self.chat(client, choose, body_for)

    async def _chat(
        self, client: httpx.AsyncClient, choose: Choose, body_for: Callable[[str], list[bytes]]
    ) -> tuple[Completion, Weights]:
        while self.swapping or self._lacks(weights := choose(self._holds)):
            if self.swapping:
                await self._changed.subscribe().wait()
            else:
                await self.load(client, choose)
        self._in_flight[weights.name] += 1
        try:
            body = body_for(weights.name if weights.adapter else self._base.name)
            return decode_chat(await self._generate(client, weights, body)), weights
        except ValueError as error:
            raise Fault(f"{self} answered, but {error}", boundary="policy") from None
        finally:
            self._in_flight -= Counter([weights.name])
            self._changed.notify()

    async def load(self, client: httpx.AsyncClient, choose: Choose) -> None:
        """Give it the chosen weights. If it does not answer, all who waited to load fail too."""
        earlier = self._unanswered_load
        async with self._loading:
            if self._unanswered_load is not earlier:  # or each would wait a timeout in turn
                raise Fault(str(self._unanswered_load), boundary="policy")
            try:
                weights = choose(self._holds)
                if self._holds != weights.full_part(self._base):
                    weights = await self._swap(client, choose)
                await self._load_adapter(client, weights)
            except Unanswered as fault:
                self._unanswered_load = fault
                raise

    async def unload_all_but(self, client: httpx.AsyncClient, kept: Weights) -> None:
        try:
            async with self._loading:
                for name in sorted(self._adapters - {kept.name}):
                    if not self._in_flight[name]:
                        self._adapters.discard(name)
                        await self.server_client.post(
                            client, "/v1/unload_lora_adapter", lora_name=name
                        )
        except Unanswered:
            self.doubt()
        except Fault:
            return  # at worst it keeps a name that nothing asks for

    async def require_adapter_route(self, client: httpx.AsyncClient) -> None:
        try:
            await self.server_client.post(client, _LOAD)
        except Refused as refusal:
            if refusal.status in (404, 405):
                raise unfit(f"{self} cannot load adapters. {_LORA_FLAGS}") from None

    async def require_reload_route(self, client: httpx.AsyncClient) -> None:
        try:
            await self.server_client.post(client, "/collective_rpc")
        except Refused as refusal:
            if refusal.status in (404, 405):
                raise unfit(f"{self} cannot reload its weights. {_RELOAD_FLAGS}") from None

    def _lacks(self, weights: Weights) -> bool:
        no_adapter = weights.adapter is not None and weights.name not in self._adapters
        return no_adapter or self._holds != weights.full_part(self._base)

    async def _generate(
        self, client: httpx.AsyncClient, wanted: Weights, body: list[bytes]
    ) -> bytes:
        try:
            return await self.server_client.send(client, _CHAT, body)
        except Refused as refusal:
            if refusal.status != 404:
                raise
            if wanted.adapter is None:
                raise unfit(f"{refusal} {_advice_on_name(self._base.name)}") from None
        self._adapters.discard(wanted.name)  # a restarted server has forgotten it
        await self._load_adapter(client, wanted)
        return await self.server_client.send(client, _CHAT, body)

    async def _load_adapter(self, client: httpx.AsyncClient, weights: Weights) -> None:
        if weights.adapter is None or weights.name in self._adapters:
            return
        try:
            path = str(weights.adapter)
            await self.server_client.post(client, _LOAD, lora_name=weights.name, lora_path=path)
        except Refused as refusal:
            if refusal.status == 404:
                raise unfit(f"{refusal} It must be able to read {path}. {_LORA_FLAGS}") from None
            # The name holds a hash of the weights, so these are the right ones.
            if "already been loaded" not in str(refusal):
                raise
        self._adapters.add(weights.name)

    async def _swap(self, client: httpx.AsyncClient, choose: Choose) -> Weights:
        """Let the requests under way end first, so that none is cut or spans two versions."""
        post = self.server_client.post
        before = self._holds
        self.swapping = True
        try:
            while self._in_flight:
                await self._changed.subscribe().wait()
            weights = choose(before)  # only now, since older ones may have been deleted meanwhile
            full = weights.full_part(self._base)
            self._holds = None
            await post(client, "/pause?mode=wait")
            source = {"weights_path": str(full.checkpoint or full.name)}
            await post(client, "/collective_rpc", method="reload_weights", kwargs=source)
            await post(client, "/update_weight_version", new_version=full.name)
            # Pausing clears these too, but only by a default that is deprecated.
            for cache in ("prefix", "encoder"):
                await post(client, f"/reset_{cache}_cache")
            await post(client, "/resume")
            self._holds = full
            return weights
        except Refused as refusal:
            if refusal.status == 404:
                self._holds = before
                raise unfit(f"{self} cannot reload its weights. {_RELOAD_FLAGS}") from None
            raise ReloadFailed(f"cannot load {full.name}: {refusal}", boundary="policy") from None
        finally:
            self.swapping = False
            self._changed.notify()

    def _verify_label(self, completion: Completion, weights: Weights) -> None:
        """A server that restarts goes back to its base model, and says so only here."""
        for label in completion.weight_labels:
            if weights.checkpoint and label != weights.name:
                self._holds = None
                raise Fault(f"{self} has lost the weights {weights.name}", boundary="policy")
            if not weights.checkpoint and label.startswith("dart-"):
                raise unfit(f"{self} holds the weights {label} of another run. Restart it.")


def _advice_on_name(model: str) -> str:
    if is_adapter(Path(model)):
        return (
            f"policy.model is an adapter. Run `dart merge {model} --out FOLDER`, "
            "serve that folder, and name it in policy.model."
        )
    return "Check policy.model and policy.urls."


def _has_left_over_weights(completion: Completion, wanted: Weights) -> bool:
    return not wanted.checkpoint and any(
        one.startswith("dart-") for one in completion.weight_labels
    )
