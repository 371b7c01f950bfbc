"""The embedded server's routes, over HTTP."""

import threading
from contextlib import asynccontextmanager

import anyio
import httpx
import pytest
from support.learners import random_groups, trainer
from support.waiting import until

from dart.learn._requests import Update
from dart.policy._protocol import decode_chat
from dart.policy.embedded import Start
from dart.policy.embedded._batch import Batch
from dart.policy.embedded._model import ServedModel
from dart.policy.embedded._server import _start

pytestmark = pytest.mark.anyio
CHAT = "/v1/chat/completions"
RED = [{"role": "user", "content": "red"}]


@pytest.fixture
def anyio_backend():
    return "asyncio"  # that of the server's process


@asynccontextmanager
async def serving(model):
    async with anyio.create_task_group() as tasks:
        port = (await _start(tasks, Start(str(model), "cpu", {}, "key"))).port
        options = {"headers": {"authorization": "Bearer key"}, "trust_env": False, "timeout": 60}
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", **options) as client:
            yield client
        tasks.cancel_scope.cancel()


def chat(served_name, **changes):
    return {"model": str(served_name), "messages": RED, "seed": 3, "max_tokens": 4} | changes


async def test_every_form_of_a_message_gives_the_same_reply(tiny_model):
    as_parts = [{"role": "user", "content": [{"type": "text", "text": "red"}], "tool_calls": None}]
    async with serving(tiny_model) as client:
        plain = await client.post(CHAT, json=chat(tiny_model))
        parted = await client.post(CHAT, json=chat(tiny_model, messages=as_parts))
    assert decode_chat(plain.content).prompt_token_ids == [5]
    assert decode_chat(plain.content) == decode_chat(parted.content)


async def test_what_it_cannot_honour_is_refused(tiny_model):
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": "no image"}]}]
    refusals = [
        ({"top_p": 0.9}, 400, "top_p"),
        ({"top_k": 5}, 400, "top_k"),
        ({"n": 2}, 400, "$.n"),
        ({"tool_choice": "required"}, 400, "tool_choice"),
        ({"messages": image}, 400, "whole PNG file"),
        ({"messages": RED * 256}, 400, "maximum context length is 256"),
        ({"model": "another"}, 404, "does not exist"),
    ]
    async with serving(tiny_model) as client:
        for changes, status, words in refusals:
            reply = await client.post(CHAT, json=chat(tiny_model, **changes))
            assert (reply.status_code, words in reply.text) == (status, True), reply.text


async def test_only_the_health_check_needs_no_key(tiny_model):
    wrong = {"authorization": "Bearer wrong"}
    async with serving(tiny_model) as client:
        replies = [
            await client.get("/health", headers=wrong),
            await client.post(CHAT, json=chat(tiny_model), headers=wrong),
            await client.post("/pause?mode=wait"),
            await client.post("/nowhere"),
            await client.get(CHAT),
        ]
    assert [reply.status_code for reply in replies] == [200, 401, 200, 404, 405]


async def test_a_request_that_breaks_does_not_stop_the_server(tiny_model, monkeypatch):
    async with serving(tiny_model) as client:
        with monkeypatch.context() as patch:
            patch.setattr("dart.policy.embedded._routes.to_turn", lambda _: 1 / 0)
            broken = await client.post(CHAT, json=chat(tiny_model))
        assert (broken.status_code, "ZeroDivisionError" in broken.text) == (500, True)
        assert (await client.post(CHAT, json=chat(tiny_model))).status_code == 200


async def test_a_client_that_leaves_ends_its_generation(tiny_model, monkeypatch):
    advanced = []
    advance = Batch.advance

    def never_finish_the_first(batch, rows):
        advanced.append(rows)
        advance(batch, [row for row in rows if row is not advanced[0][0]])

    async with serving(tiny_model) as client:
        monkeypatch.setattr(Batch, "advance", never_finish_the_first)
        async with anyio.create_task_group() as asking:
            asking.start_soon(lambda: client.post(CHAT, json=chat(tiny_model)))
            await until(lambda: advanced)
            asking.cancel_scope.cancel()
        with anyio.fail_after(30):
            while advanced[0][0] in advanced[-1]:
                await client.post(CHAT, json=chat(tiny_model))


async def test_an_adapter_is_served_though_its_client_left(tiny_model, tmp_path, monkeypatch):
    trainer(tiny_model).update(Update(random_groups(), str(tmp_path)))
    loading = threading.Event()
    left = threading.Event()
    add_adapter = ServedModel.add_adapter

    def add_once_it_has_left(*arguments):
        loading.set()
        left.wait(30)
        add_adapter(*arguments)

    monkeypatch.setattr(ServedModel, "add_adapter", add_once_it_has_left)
    adapter = {"lora_name": "v1", "lora_path": str(tmp_path)}
    async with serving(tiny_model) as client:
        async with anyio.create_task_group() as asking:
            asking.start_soon(lambda: client.post("/v1/load_lora_adapter", json=adapter))
            await until(loading.is_set)
            asking.cancel_scope.cancel()
        await client.get("/health")  # by now the server has seen the client leave
        left.set()
        await client.post(CHAT, json=chat(tiny_model))  # the engine takes its jobs in order
        assert (await client.post(CHAT, json=chat("v1"))).status_code == 200
