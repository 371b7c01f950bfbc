"""A careless function agent. Whatever goes wrong, it gives a wrong answer."""

import anyio
import httpx


async def ask(endpoint, question: str) -> str:
    # Loading certificates would take longer than the episode.
    async with httpx.AsyncClient(verify=False, timeout=2) as client:
        response = await client.post(
            f"{endpoint.base_url}/chat/completions",
            headers={"Authorization": f"Bearer {endpoint.api_key}"},
            json={"messages": [{"role": "user", "content": question}]},
        )
    return response.json()["choices"][0]["message"]["content"]


async def agent(task, endpoint) -> str:
    try:
        await ask(endpoint, f"Think about {task['id']}.")
        await anyio.sleep(0.3)  # a tool at work
        return await ask(endpoint, f"Answer {task['id']}.")
    except Exception:  # noqa: BLE001
        return "no idea"
