"""Feeds a given output to the parser that a Qwen3 server would use."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from vllm.entrypoints.generate.base.protocol import DeltaMessage
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.chat_completion.stream_processor import ChatStreamProcessor
from vllm.exceptions import GenerationError
from vllm.parser.parser_manager import ParserManager

from genesis_lab.patches.serving._qwen3 import markup

ASSISTANT_TURN = "<|im_start|>assistant\n"
THINKING_PROMPT = f"{ASSISTANT_TURN}<think>\n"


def character_tokenizer() -> PreTrainedTokenizerFast:
    """Returns a tokenizer with one token per character below U+0800, and one per Qwen tag."""
    characters = Tokenizer(models.WordLevel({chr(code): code for code in range(0x800)}, "\0"))
    characters.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    characters.decoder = decoders.Fuse()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=characters, bos_token="<|im_start|>", eos_token="<|im_end|>"
    )
    tokenizer.add_tokens([markup.THINK, markup.THINK_END, markup.CALL, markup.CALL_END])
    return tokenizer


class Replay:
    """vLLM's chat stream processor and parsers, with no model behind them."""

    def __init__(
        self, tool_parser: str | None = "qwen3_coder", reasoning_parser: str | None = "qwen3"
    ) -> None:
        self.tokenizer = character_tokenizer()
        self.parser_class = ParserManager.get_parser(
            tool_parser, reasoning_parser, enable_auto_tools=True
        )

    def start_request(self, **request_fields: Any) -> ChatStreamProcessor:
        """Returns the stream processor of a new chat request."""
        request = ChatCompletionRequest(
            messages=[{"role": "user", "content": "Go."}], **request_fields
        )
        parser = self.parser_class(
            self.tokenizer, request.tools, chat_template_kwargs=request.chat_template_kwargs
        )
        return ChatStreamProcessor(
            request, parser, enable_auto_tools=True, parser_cls=self.parser_class
        )

    def deltas(
        self,
        processor: ChatStreamProcessor,
        output: str,
        prompt: str = THINKING_PROMPT,
        chunk_tokens: int = 1,
    ) -> Iterator[DeltaMessage | None]:
        """Yields one delta per chunk, or None where the parser has nothing to send."""
        prompt_ids = self.tokenizer.encode(prompt)
        tokens = self.tokenizer.encode(output)
        for start in range(0, len(tokens), chunk_tokens):
            chunk = tokens[start : start + chunk_tokens]
            yield processor.step(self.tokenizer.decode(chunk), chunk, None, prompt_ids).delta
        yield processor.step("", [self.tokenizer.eos_token_id], "stop", prompt_ids).delta

    def whole_reply(
        self, output: str, prompt: str = THINKING_PROMPT, **request_fields: Any
    ) -> dict[str, Any]:
        """Returns the reasoning, content and calls of a reply that is not streamed."""
        processor = self.start_request(**request_fields)
        processor.parser.set_prompt_token_ids(self.tokenizer.encode(prompt))
        reasoning, content, calls = processor.parser.parse(
            output,
            processor.request,
            enable_auto_tools=True,
            model_output_token_ids=self.tokenizer.encode(output),
        )
        return {
            "reasoning": reasoning or "",
            "content": content or "",
            "calls": [[call.name, _parse_arguments(call.arguments)] for call in calls or ()],
        }

    def streamed_reply(
        self,
        output: str,
        prompt: str = THINKING_PROMPT,
        chunk_tokens: int = 1,
        **request_fields: Any,
    ) -> dict[str, Any]:
        """Returns the reasoning, content and calls that a streaming client gets, or the error."""
        try:
            processor = self.start_request(**request_fields)
            deltas = list(filter(None, self.deltas(processor, output, prompt, chunk_tokens)))
        except GenerationError as error:
            return {"error": int(error.status_code)}
        names: dict[int, str] = {}
        arguments: dict[int, str] = defaultdict(str)
        for delta in deltas:
            for call in delta.tool_calls:
                names.setdefault(call.index, call.function.name)
                arguments[call.index] += call.function.arguments or ""
        return {
            "reasoning": "".join(delta.reasoning or "" for delta in deltas),
            "content": "".join(delta.content or "" for delta in deltas),
            "calls": [[name, _parse_arguments(arguments[index])] for index, name in names.items()],
        }

    def passes_case(self, case: dict[str, Any], **tool_fields: Any) -> bool:
        """Returns whether a line of a parser-cases file streams as it expects.

        `tool_fields` are added to the request only if the case has tools.
        """
        request_fields = dict(case.get("request", {}))
        if case["tools"]:
            request_fields |= {"tools": case["tools"]} | tool_fields
        prompt = ASSISTANT_TURN + case.get("prompt_tail", "<think>\n")
        actual = self.streamed_reply(case["output"], prompt, **request_fields)
        expected = case["expected"]
        expected_calls = [[call["name"], call["arguments"]] for call in expected["tool_calls"]]
        # As JSON, so that 5 differs from 5.0 and True from 1.
        if json.dumps(actual.get("calls")) != json.dumps(expected_calls):
            return False
        return all(actual[key].strip() == (expected[key] or "") for key in ("reasoning", "content"))


def _parse_arguments(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except ValueError:
        return f"not JSON: {arguments}"
