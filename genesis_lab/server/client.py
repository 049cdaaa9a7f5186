"""An HTTP client for a vLLM server, however it was launched."""

import contextlib
import json
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import httpx
from prometheus_client.parser import text_string_to_metric_families

# A checkpoint's own penalty would make the greedy token differ from the most likely one.
_GREEDY = {"temperature": 0, "repetition_penalty": 1, "ignore_eos": True}
# Any other finish reason, such as "abort", is a failure.
_PROPER_ENDS = ("length", "stop", "repetition")

# One message of a chat, in the format of the OpenAI API.
Message = dict[str, Any]


class ServerError(RuntimeError):
    """The server failed to boot or to answer. The message names the cause."""


class RequestRejected(ServerError):
    """The server is alive, and rejected a request."""


class ResponseTimeout(ServerError):
    """The server sent nothing within the timeout."""


@dataclass(frozen=True)
class Reply:
    """The response to a chat request. `text` includes the reasoning."""

    text: str
    tool_calls: list[dict[str, str]]
    prompt_tokens: int


@dataclass(frozen=True)
class Generation:
    """The tokens and timings of one streamed completion. Its fields are saved in a run."""

    token_ids: list[int]
    prompt_tokens: int
    output_tokens: int
    first_token_seconds: float
    wall_seconds: float
    # The time from the first chunk to the last, and the tokens that came after the first chunk.
    decode_seconds: float
    decode_tokens: int
    # "length" if it ran out of tokens.
    finish_reason: str = "length"


class Client:
    def __init__(self, url: str, api_key: str | None = None, timeout: float = 600) -> None:
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        # No proxy from the environment: it must not see loopback traffic.
        self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout, trust_env=False)

    def close(self) -> None:
        self._http.close()

    @contextlib.contextmanager
    def _request(
        self, path: str, body: dict[str, Any] | None = None, timeout: float | None = None
    ) -> Iterator[httpx.Response]:
        """Streams a POST if there is a body, or else a GET. Any failure raises a ServerError."""
        method = "POST" if body else "GET"
        timeout = timeout or self._http.timeout.read
        try:
            with self._http.stream(method, path, json=body, timeout=timeout) as response:
                if response.is_error:
                    error_type = RequestRejected if response.is_client_error else ServerError
                    detail = response.read().decode(errors="replace")[:500]
                    raise error_type(f"{path} answered {response.status_code}: {detail}")
                yield response
        except httpx.TimeoutException:
            raise ResponseTimeout(f"{path} was silent for {timeout:g} s") from None
        except httpx.HTTPError as error:
            raise ServerError(f"{path} broke off: {error}") from None

    def _request_json(self, path: str, body: dict[str, Any] | None = None) -> Any:
        with self._request(path, body) as response:
            try:
                return json.loads(response.read())
            except ValueError:
                raise ServerError(f"{path} did not answer in JSON") from None

    def is_healthy(self) -> bool:
        try:
            return self._http.get("/health", timeout=2).is_success
        except httpx.HTTPError:
            return False

    def model_names(self, with_roots: bool = False) -> list[str]:
        """Returns the served model names, and optionally the repository or folder behind each."""
        keys = ("id", "root") if with_roots else ("id",)
        served = self._request_json("/v1/models").get("data", [])
        return list(dict.fromkeys(model[key] for model in served for key in keys if key in model))

    def max_model_len(self) -> int:
        return int(self._request_json("/v1/models")["data"][0]["max_model_len"])

    def tokenize(self, text: str, special_tokens: bool = False) -> list[int]:
        body = {"prompt": text, "add_special_tokens": special_tokens}
        return list(self._request_json("/tokenize", body)["tokens"])

    def detokenize(self, tokens: Sequence[int]) -> str:
        return str(self._request_json("/detokenize", {"tokens": tokens})["prompt"])

    def tokenize_chat(self, messages: Sequence[Message], **options: Any) -> list[int]:
        """Returns a chat's token ids. Without a chat template, it is tokenised as plain text.

        `options` are more fields of the request, such as `chat_template_kwargs`.
        """
        try:
            response = self._request_json("/tokenize", {"messages": messages, **options})
        except RequestRejected as error:
            if "chat template" not in str(error):
                raise
            text = "\n".join(str(message.get("content") or "") for message in messages)
            response = self._request_json("/tokenize", {"prompt": text})
        return list(response["tokens"])

    def counters(self) -> dict[str, float]:
        """Returns each sample of /metrics, summed over its labels.

        A sample with a draft position is kept apart, as NAME/POSITION.
        """
        with self._request("/metrics") as response:
            text = response.read().decode()
        totals: dict[str, float] = {}
        for family in text_string_to_metric_families(text):
            for sample in family.samples:
                name = "/".join(filter(None, [sample.name, sample.labels.get("position")]))
                totals[name] = totals.get(name, 0) + sample.value
        return totals

    def chat(self, messages: Sequence[Message], max_tokens: int, **options: Any) -> Reply:
        """Sends a chat request, greedy by default. `options` are more fields of its body."""
        body = {"messages": messages, "max_tokens": max_tokens, "temperature": 0, **options}
        response = self._request_json("/v1/chat/completions", body)
        message = response["choices"][0]["message"]
        return Reply(
            text="".join(message.get(part) or "" for part in ("reasoning", "content")),
            tool_calls=[call["function"] for call in message.get("tool_calls") or ()],
            prompt_tokens=response["usage"]["prompt_tokens"],
        )

    def timed_text(self, prompt: str, max_tokens: int) -> tuple[str, float]:
        """Returns the text of a greedy, non-streamed completion, and its latency in seconds."""
        start = time.perf_counter()
        body = {"prompt": prompt, "max_tokens": max_tokens} | _GREEDY
        response = self._request_json("/v1/completions", body)
        return response["choices"][0]["text"], time.perf_counter() - start

    def generate(
        self,
        prompt: Sequence[int],
        max_tokens: int,
        *,
        salt: str | None = None,
        timeout: float | None = None,
        **sampling: Any,
    ) -> Generation:
        """Streams a completion, and returns its tokens and timings.

        It is greedy by default, and ignores the end-of-text token, so that every arm does the same
        work. Only requests with the same `salt` share the prefix cache.
        """
        body = {
            "prompt": prompt,
            "max_tokens": max_tokens,
            **_GREEDY | sampling,
            "cache_salt": salt or uuid.uuid4().hex,
            "return_token_ids": True,
            "stream": True,
            "stream_options": {"include_usage": True, "continuous_usage_stats": True},
        }
        token_ids: list[int] = []
        arrivals: list[tuple[float, dict[str, int]]] = []
        finish_reason = None
        start = time.perf_counter()
        with self._request("/v1/completions", body, timeout) as response:
            for line in response.iter_lines():
                elapsed = time.perf_counter() - start
                if not line.startswith("data: {"):
                    continue
                chunk = json.loads(line.removeprefix("data: "))
                if "error" in chunk:
                    raise ServerError(f"the stream ended in an error: {chunk['error']}")
                for choice in chunk["choices"]:
                    finish_reason = choice.get("finish_reason") or finish_reason
                    if choice.get("token_ids"):
                        token_ids += choice["token_ids"]
                        # A chunk holds several tokens under speculation: only `usage` counts them.
                        arrivals.append((elapsed, chunk["usage"]))
        if finish_reason not in _PROPER_ENDS or not arrivals:
            raise ServerError(f"the stream stopped after {len(token_ids)} of {max_tokens} tokens")
        first_time, first_usage = arrivals[0]
        last_time, last_usage = arrivals[-1]
        return Generation(
            token_ids=token_ids,
            prompt_tokens=last_usage["prompt_tokens"],
            output_tokens=last_usage["completion_tokens"],
            first_token_seconds=first_time,
            wall_seconds=last_time,
            decode_seconds=last_time - first_time,
            decode_tokens=last_usage["completion_tokens"] - first_usage["completion_tokens"],
            finish_reason=str(finish_reason),
        )

    def _score_prompt(self, prompt: Sequence[int]) -> list[dict[str, Any]]:
        """Returns the `logprob` and `rank` of each token after the first, given its prefix."""
        body = {"prompt": prompt, "max_tokens": 1, "prompt_logprobs": 0}
        steps = self._request_json("/v1/completions", body)["choices"][0]["prompt_logprobs"]
        return [step[str(token)] for token, step in zip(prompt[1:], steps[1:], strict=True)]

    def count_top_ranked(self, prompt: Sequence[int], output_ids: Sequence[int]) -> int:
        """Counts the output tokens that the server ranks first when it reads them as a prompt."""
        scores = self._score_prompt([*prompt, *output_ids])
        return sum(token["rank"] == 1 for token in scores[len(prompt) - 1 :])

    def prompt_logprobs(self, prompt: Sequence[int]) -> list[float]:
        """Returns the log-probability of each token after the first, given its prefix."""
        return [token["logprob"] for token in self._score_prompt(prompt)]

    def follow(
        self,
        prompt: Sequence[int],
        token_ids: Sequence[int],
        salt: str | None = None,
        **sampling: Any,
    ) -> dict[str, Any]:
        """Forces the server to decode exactly these tokens, and returns its reply's choice.

        It then reads its KV cache as it would when generating, and accepts a draft only if that
        is the given token. It needs `enable_trace_replay` and `enable_scale_out`.
        """
        sampling |= {"max_tokens": len(token_ids), "trace_decode_token_ids": token_ids}
        body = {
            "token_ids": prompt,
            "cache_salt": salt or uuid.uuid4().hex,
            "sampling_params": sampling | _GREEDY,
        }
        return dict(self._request_json("/inference/v1/generate", body)["choices"][0])

    def replay(
        self,
        prompt: Sequence[int],
        token_ids: Sequence[int],
        top_logprobs: int,
        salt: str | None = None,
    ) -> list[dict[int, float]]:
        """Returns, per token of `follow`, its log-probability and those of the top tokens there."""
        steps = self.follow(prompt, token_ids, salt, logprobs=top_logprobs)["logprobs"]["content"]
        if [step["token_id"] for step in steps] != list(token_ids):
            raise ServerError("the reference did not follow the tokens that it was given")
        return [
            {entry["token_id"]: entry["logprob"] for entry in (step, *step["top_logprobs"])}
            for step in steps
        ]
