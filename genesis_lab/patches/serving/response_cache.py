"""P41: answer a repeated request from a store."""

import contextlib
import functools
import hashlib
import importlib.util
import json
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from genesis_lab.catalogue.declaration import Patch, Tunable, number, switch
from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around

PREFIX = "GENESIS_P41_"
# vLLM checks the API key on these. Its /invocations reaches the same code without one.
GUARDED_PATHS = ("/v1/chat/completions", "/v1/completions")
FINISHED = ("stop", "length", "tool_calls")
# What a server adds to a request, beyond its engine's settings.
SERVER_DEFAULTS = (
    "default_sampling_params",
    "default_chat_template_kwargs",
    "chat_template",
    "response_role",
    "enable_auto_tools",
    "return_tokens_as_token_ids",
)
# A file or a web address can change while the request stays the same.
_LINKED_MEDIA = re.compile(r'"(?:\w+_)?url": "(?!data:)')


@functools.cache
def _identity(serving: Any) -> str:
    """Keeps servers that share a Redis apart, unless they would answer alike."""
    from vllm.config.utils import hash_config

    parser, model = getattr(serving, "parser_cls", None), serving.model_config
    facts = [getattr(serving, name, None) for name in SERVER_DEFAULTS]
    facts += [getattr(parser, f"{kind}_parser_cls", None) for kind in ("reasoning", "tool")]
    facts += [model.model, model.revision, model.tokenizer, serving.models.model_name()]
    return repr([*facts, hash_config(serving.engine_client.vllm_config)])


async def _key(serving: Any, request: Any, http: Any, sampled: bool) -> str | None:
    """None for a request that must go to the model."""
    if http is None or not http.url.path.endswith(GUARDED_PATHS):
        return None
    if request.stream or request.kv_transfer_params or serving.engine_client.errored:
        return None
    # An adapter's weights can be replaced under the same name.
    if request.model and not serving.models.is_base_model(request.model):
        return None
    usual = serving.default_sampling_params.get("temperature", 1.0)
    if not sampled and (usual if request.temperature is None else request.temperature) > 0:
        return None
    # Only the top level is sorted: the order of a schema's keys changes the prompt.
    body = dict(sorted((await http.json()).items()))
    body.pop("request_id", None)
    if _LINKED_MEDIA.search(json.dumps(body.get("messages"))):
        return None
    asked = [_identity(serving), http.url.path, http.headers.get("authorization"), body]
    return hashlib.sha256(json.dumps(asked).encode()).hexdigest()


def _as_new(response: Any, request_id: str) -> Any:
    from vllm.renderers.chat_utils import make_tool_call_id

    response.id = f"{response.id.partition('-')[0]}-{request_id}"
    response.created, response.metrics = int(time.time()), None
    for choice in response.choices:
        for call in getattr(getattr(choice, "message", None), "tool_calls", None) or ():
            call.id = make_tool_call_id()
    return response


def _open_store(settings: Mapping[str, Any]) -> Any:
    from genesis_lab.patches.serving._response_stores import MemoryStore, RedisStore

    limits = settings[PREFIX + "MAX_ENTRIES"], settings[PREFIX + "TTL_SECONDS"]
    if settings[PREFIX + "BACKEND"] == "memory":
        return MemoryStore(*limits, size=settings[PREFIX + "MAX_MIB"] << 20)
    if not importlib.util.find_spec("redis"):
        raise ModuleNotFoundError("the Redis backend needs its client: pip install redis")
    return RedisStore(settings[PREFIX + "REDIS_URL"], *limits)


def install(settings: Mapping[str, Any]) -> None:
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionResponse
    from vllm.entrypoints.openai.chat_completion.serving import OpenAIServingChat
    from vllm.entrypoints.openai.completion.protocol import CompletionResponse
    from vllm.entrypoints.openai.completion.serving import OpenAIServingCompletion

    store = _open_store(settings)

    async def answer(
        kind: Any,
        stock: Callable[..., Awaitable[Any]],
        serving: Any,
        request: Any,
        raw_request: Any = None,
    ) -> Any:
        key = await _key(serving, request, raw_request, settings[PREFIX + "SAMPLED"])
        if key and (body := await store.get(key)):
            # An entry that cannot be read is a miss.
            with contextlib.suppress(ValueError):
                response = kind.model_validate_json(body)
                engagement.count("P41")
                return _as_new(response, serving._base_request_id(raw_request, request.request_id))
        response = await stock(serving, request, raw_request)
        whole = key and isinstance(response, kind)
        if whole and all(choice.finish_reason in FINISHED for choice in response.choices):
            with contextlib.suppress(ValueError):
                await store.put(key, response.model_dump_json().encode())
        return response

    for owner, name, kind in (
        (OpenAIServingChat, "create_chat_completion", ChatCompletionResponse),
        (OpenAIServingCompletion, "create_completion", CompletionResponse),
    ):
        around(owner, name)(functools.partial(answer, kind))


def _backend(text: str) -> str:
    if text.lower() not in ("memory", "redis"):
        raise ValueError("expected memory or redis")
    return text.lower()


def _address(text: str) -> str:
    if not text.startswith(("redis://", "rediss://", "unix://")):
        raise ValueError("expected an address that starts redis://, rediss:// or unix://")
    return text


_POSITIVE = number(int, 1, 10**8)

PATCHES = (
    Patch(
        id="P41",
        name="response-cache",
        flag="GENESIS_ENABLE_P41_RESPONSE_CACHE",
        purpose=(
            "Stock decodes a repeated request again in full. This answers it from memory or Redis, "
            "if it is not streamed and its temperature is 0. Each API key has its own entries, and "
            "the model answers whenever the store cannot."
        ),
        applies_when="a request is repeated",
        applies=lambda _: True,
        install=install,
        counts="requests answered from the store",
        depends_on=(
            "vllm.config.utils:hash_config",
            "vllm.entrypoints.openai.chat_completion.serving:OpenAIServingChat.create_chat_completion",
            "vllm.entrypoints.openai.completion.serving:OpenAIServingCompletion.create_completion",
        ),
        credit="Genesis",
        tunables=(
            Tunable(PREFIX + "BACKEND", "memory", "memory or redis", _backend),
            Tunable(PREFIX + "MAX_ENTRIES", "1024", "responses kept", _POSITIVE),
            Tunable(PREFIX + "MAX_MIB", "256", "the most that they take in memory", _POSITIVE),
            Tunable(PREFIX + "TTL_SECONDS", "3600", "how long each is kept", _POSITIVE),
            Tunable(PREFIX + "SAMPLED", "0", "also keep replies at a temperature above 0", switch),
            Tunable(
                PREFIX + "REDIS_URL",
                "redis://127.0.0.1:6379/0",
                "its address",
                _address,
                secret=True,
            ),
        ),
    ),
)
