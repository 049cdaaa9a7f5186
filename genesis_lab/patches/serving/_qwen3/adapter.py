"""Puts the reader behind vLLM's parser interface. Grammars and request changes stay vLLM's."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

from vllm.entrypoints.generate.base.protocol import (
    DeltaFunctionCall,
    DeltaMessage,
    DeltaToolCall,
    FunctionCall,
)
from vllm.parser.abstract_parser import DelegatingParser
from vllm.parser.metrics import record_tool_parser_invocation
from vllm.renderers.chat_utils import make_tool_call_id
from vllm.tool_parsers.utils import iter_response_function_tool_info

from genesis_lab.overlay import engagement
from genesis_lab.patches.serving._qwen3 import markup
from genesis_lab.patches.serving._qwen3.arguments import JsonArguments
from genesis_lab.patches.serving._qwen3.reply import Call, Part, ReplyReader, Thinking
from genesis_lab.patches.serving._qwen3.values import StockValues

TURN = "<|im_start|>"
OUR_TAGS = (markup.THINK, markup.THINK_END, markup.CALL, markup.CALL_END)


def _schemas(tools: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    for tool in tools:
        if function := getattr(tool, "function", None):
            yield function.name, function.parameters
        else:
            yield from iter_response_function_tool_info(tool)


def _delta(call: Call) -> DeltaToolCall:
    arguments = "".join(call.arguments)
    if call.name is None:
        return DeltaToolCall(index=call.index, function=DeltaFunctionCall(arguments=arguments))
    function = DeltaFunctionCall(name=call.name, arguments=arguments)
    return DeltaToolCall(
        index=call.index, id=make_tool_call_id(), type="function", function=function
    )


def _position(ids: Sequence[int], token: int | None, start: int, skipping: int = 0) -> int:
    """Of the token, after `skipping` others like it. The length if it is not there."""
    with contextlib.suppress(ValueError):
        for _ in range(skipping + 1):
            start = ids.index(token, start) + 1
        return start - 1
    return len(ids)


class Qwen3Parser(DelegatingParser):
    values: ClassVar[type[StockValues]] = StockValues
    _prompt: Sequence[int] | None = None
    _reader: ReplyReader | None = None
    _finished = True

    def _token(self, text: str) -> int | None:
        token = self.model_tokenizer.convert_tokens_to_ids(text)
        return None if token == getattr(self.model_tokenizer, "unk_token_id", None) else token

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        super().set_prompt_token_ids(prompt_token_ids)
        self._prompt = prompt_token_ids

    def _thinking(self) -> Thinking:
        if self.reasoning_parser is None:
            return Thinking.UNPARSED
        if self.is_reasoning_end(self._prompt or []):
            return Thinking.OVER
        opener, turn = self._token(markup.THINK), self._token(TURN)
        if self._prompt is None or opener is None:
            return Thinking.OPEN
        newest = next((token for token in reversed(self._prompt) if token in (opener, turn)), None)
        return Thinking.OPEN if newest == opener else Thinking.NOT_YET

    def _is_ours(self, request: Any) -> bool:
        """Not if vLLM has made the model write its calls as JSON."""
        if not request.tools or request.tool_choice in ("auto", "none", None):
            return True
        return self.tool_parser is not None and not self.tool_parser.supports_required_and_named

    def _new_reader(self, request: Any) -> ReplyReader:
        schemas = _schemas(request.tools or ()) if self.tool_parser is not None else ()
        values = {name: self.values(schema or {}) for name, schema in schemas}

        def new_arguments(name: str, write: Callable[[str], None]) -> JsonArguments:
            return JsonArguments(values.get(name) or self.values({}), write)

        special = self.model_tokenizer.all_special_tokens
        self._began = self._thinking()
        self._reasoning: list[str] = []
        engagement.count("P61c")
        return ReplyReader(
            self._began,
            {name: tool.properties for name, tool in values.items()},
            new_arguments if request.tools and self.tool_parser is not None else None,
            tuple(token for token in special if token not in OUR_TAGS),
        )

    def _read(self, reader: ReplyReader, text: str, last: bool, request: Any, stream: bool) -> Part:
        part = reader.read(text, last)
        self._reasoning += part.reasoning
        self._finished = last
        if request.tool_choice == "none":
            part.calls.clear()
        elif request.tools and reader.thinking is not Thinking.OPEN:
            called = bool(part.calls)
            record_tool_parser_invocation(
                is_tool_called=called, is_streaming=stream, request=request
            )
        return part

    def parse(self, model_output: str, request: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._is_ours(request):
            return super().parse(model_output, request, *args, **kwargs)
        self._reader = self._new_reader(request)
        part = self._read(self._reader, model_output, True, request, stream=False)
        calls = [FunctionCall(name=c.name, arguments="".join(c.arguments)) for c in part.calls]
        return "".join(part.reasoning) or None, "".join(part.content) or None, calls

    def parse_delta(
        self,
        delta_text: str,
        delta_token_ids: list[int],
        request: Any,
        prompt_token_ids: list[int] | None = None,
        *,
        finished: bool,
    ) -> Any:
        if not self._is_ours(request):
            stock = super().parse_delta
            return stock(delta_text, delta_token_ids, request, prompt_token_ids, finished=finished)
        # The Responses API can send one parser several turns.
        if self._reader is None or self._finished:
            if prompt_token_ids is not None:
                self.set_prompt_token_ids(prompt_token_ids)
            self._reader = self._new_reader(request)
        part = self._read(self._reader, delta_text, finished, request, stream=True)
        fields = {
            "reasoning": request.include_reasoning and "".join(part.reasoning),
            "content": "".join(part.content),
            "tool_calls": [_delta(call) for call in part.calls],
        }
        given = {key: value for key, value in fields.items() if value}
        return DeltaMessage(**given) if given or finished else None

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        if self._reader is None or self._token(markup.THINK_END) is None:
            return int(super().count_reasoning_tokens(token_ids))
        if not (reasoning := "".join(self._reasoning)):
            return 0
        opener = _position(token_ids, self._token(markup.THINK), 0)
        start = opener + 1 if self._began is Thinking.NOT_YET and opener < len(token_ids) else 0
        ends = [
            _position(token_ids, self._token(tag), start, skipping=reasoning.count(tag))
            for tag in (markup.THINK_END, markup.CALL)
        ]
        return min(ends) - start
