"""A slow API in the shape of OpenAI's chat completions, which answers two requests at a time.

The others are held open until it is their turn, so a client needs to know nothing of the room.
While `examples/run api` runs, try chat.py, or this in three terminals:

    curl -N http://127.0.0.1:8000/v1/chat/completions -H 'Content-Type: application/json' \\
        -d '{"model": "parrot", "stream": true, "messages": [{"role": "user", "content": "Is it my turn?"}]}'
"""

import asyncio
import json
import os
import re
import secrets
import time
from collections.abc import AsyncIterator

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse, StreamingResponse
from pydantic import BaseModel, Field

from waitroom_mw import WaitingRoomMiddleware
from waitroom_mw.admin import Admin

SECONDS = float(os.environ.get("API_SECONDS", "3"))  # that an answer takes

app = FastAPI()
app.add_middleware(
    WaitingRoomMiddleware,
    paths=["/v1"],
    capacity=2,
    per="request",
    namespace=os.environ.get("EXAMPLE_NAMESPACE", "api"),
    features=[Admin()],
)


class Message(BaseModel):
    role: str
    content: str = Field(max_length=10_000)


class Chat(BaseModel):
    model: str
    messages: list[Message] = Field(min_length=1)
    stream: bool = False


async def parrot(prompt: str) -> AsyncIterator[str]:
    """Stands for a model: it repeats the prompt, slowly."""
    tokens = re.findall(r"\S+\s*", f"You said: {prompt}")
    for token in tokens:
        await asyncio.sleep(SECONDS / len(tokens))
        yield token


@app.get("/", include_in_schema=False)
async def instructions(request: Request) -> Response:
    return PlainTextResponse(str(__doc__).replace("http://127.0.0.1:8000/", str(request.base_url)))


@app.post("/v1/chat/completions")
async def complete_chat(chat: Chat) -> Response:
    tokens = parrot(chat.messages[-1].content)
    head = {"id": f"chatcmpl-{secrets.token_hex(8)}", "created": int(time.time()), "model": chat.model}
    if not chat.stream:
        message = {"role": "assistant", "content": "".join([token async for token in tokens])}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return JSONResponse({**head, "object": "chat.completion", "choices": [choice]})

    def event(delta: dict[str, str], finish_reason: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return f"data: {json.dumps({**head, 'object': 'chat.completion.chunk', 'choices': [choice]})}\n\n"

    async def events() -> AsyncIterator[str]:
        yield event({"role": "assistant"})
        async for token in tokens:
            yield event({"content": token})
        yield event({}, "stop")
        yield "data: [DONE]\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")
