"""Feeds a given output to the parser that a Qwen3 server would use."""

import json
from collections.abc import Iterator
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.chat_completion.stream_processor import ChatStreamProcessor
from vllm.exceptions import GenerationError
from vllm.parser.parser_manager import ParserManager

from genesis_lab.patches.serving._qwen3 import markup

TURN = "<|im_start|>assistant\n"
OPENED = f"{TURN}<think>\n"


def character_tokenizer() -> Any:
    """A token for each character below U+0800, and for each of Qwen's tags."""
    characters = Tokenizer(models.WordLevel({chr(code): code for code in range(0x800)}, "\0"))
    characters.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    characters.decoder = decoders.Fuse()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=characters, bos_token="<|im_start|>", eos_token="<|im_end|>"
    )
    tokenizer.add_tokens([markup.THINK, markup.THINK_END, markup.CALL, markup.CALL_END])
    return tokenizer


class Replay:
    def __init__(self, tools: str | None = "qwen3_coder", reasoning: str | None = "qwen3") -> None:
        self.tokenizer = character_tokenizer()
        self.parser_class = ParserManager.get_parser(tools, reasoning, enable_auto_tools=True)

    def start(self, **fields: Any) -> Any:
        request = ChatCompletionRequest(messages=[{"role": "user", "content": "Go."}], **fields)
        parser = self.parser_class(
            self.tokenizer, request.tools, chat_template_kwargs=request.chat_template_kwargs
        )
        return ChatStreamProcessor(
            request, parser, enable_auto_tools=True, parser_cls=self.parser_class
        )

    def deltas(
        self, choice: Any, output: str, prompt: str = OPENED, chunk_tokens: int = 1
    ) -> Iterator[Any]:
        """One for each chunk, or None where the parser had nothing to send."""
        prompt_ids, tokens = self.tokenizer.encode(prompt), self.tokenizer.encode(output)
        for start in range(0, len(tokens), chunk_tokens):
            chunk = tokens[start : start + chunk_tokens]
            yield choice.step(self.tokenizer.decode(chunk), chunk, None, prompt_ids).delta
        yield choice.step("", [self.tokenizer.eos_token_id], "stop", prompt_ids).delta

    def whole_reply(self, output: str, prompt: str = OPENED, **fields: Any) -> dict[str, Any]:
        """What the parser makes of a reply that is not streamed."""
        choice = self.start(**fields)
        choice.parser.set_prompt_token_ids(self.tokenizer.encode(prompt))
        reasoning, content, calls = choice.parser.parse(
            output,
            choice.request,
            enable_auto_tools=True,
            model_output_token_ids=self.tokenizer.encode(output),
        )
        return {
            "reasoning": reasoning or "",
            "content": content or "",
            "calls": [[call.name, _parsed(call.arguments)] for call in calls or ()],
        }

    def reply(
        self, output: str, prompt: str = OPENED, chunk_tokens: int = 1, **fields: Any
    ) -> dict[str, Any]:
        """What a streaming client has at the end."""
        try:
            choice = self.start(**fields)
            deltas = list(filter(None, self.deltas(choice, output, prompt, chunk_tokens)))
        except GenerationError as error:
            return {"error": int(error.status_code)}
        calls: dict[int, list[str]] = {}
        for piece in (piece for delta in deltas for piece in delta.tool_calls):
            call = calls.setdefault(piece.index, [piece.function.name, ""])
            call[1] += piece.function.arguments or ""
        return {
            "reasoning": "".join(delta.reasoning or "" for delta in deltas),
            "content": "".join(delta.content or "" for delta in deltas),
            "calls": [[name, _parsed(arguments)] for name, arguments in calls.values()],
        }

    def gets_right(self, case: dict[str, Any], **more: Any) -> bool:
        """For a line of the catalogue's parser cases. `more` goes into a request with tools."""
        fields = case.get("request", {}) | (
            {"tools": case["tools"]} | more if case["tools"] else {}
        )
        got = self.reply(case["output"], TURN + case.get("prompt_tail", "<think>\n"), **fields)
        want = case["expected"]
        calls = [[call["name"], call["arguments"]] for call in want["tool_calls"]]
        texts = (got[key].strip() == (want[key] or "") for key in ("reasoning", "content"))
        return json.dumps(got.get("calls")) == json.dumps(calls) and all(texts)


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except ValueError:
        return f"not JSON: {arguments}"
