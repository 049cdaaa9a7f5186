"""Puts the reader behind vLLM's parser interface. Grammars and request changes stay vLLM's."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, TypeAlias

from vllm.entrypoints.generate.base.protocol import (
    DeltaFunctionCall,
    DeltaMessage,
    DeltaToolCall,
    FunctionCall,
)
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.parser.abstract_parser import DelegatingParser
from vllm.parser.metrics import record_tool_parser_invocation
from vllm.renderers.chat_utils import make_tool_call_id
from vllm.tool_parsers.utils import iter_response_function_tool_info

from genesis_lab.overlay import engagement
from genesis_lab.patches.serving._qwen3 import markup
from genesis_lab.patches.serving._qwen3.arguments import JsonArgumentsWriter
from genesis_lab.patches.serving._qwen3.reply import (
    CallDelta,
    ReasoningState,
    ReplyDelta,
    ReplyReader,
)
from genesis_lab.patches.serving._qwen3.values import StockConverter

TURN_START = "<|im_start|>"
READER_TAGS = (markup.THINK, markup.THINK_END, markup.CALL, markup.CALL_END)
Request: TypeAlias = ChatCompletionRequest | ResponsesRequest


def _tool_schemas(tools: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Yields each tool's name and JSON schema, for the chat API or the Responses API."""
    for tool in tools:
        if function := getattr(tool, "function", None):
            yield function.name, function.parameters
        else:
            yield from iter_response_function_tool_info(tool)


def _to_delta_tool_call(call: CallDelta) -> DeltaToolCall:
    arguments = "".join(call.arguments)
    if call.name is None:
        return DeltaToolCall(index=call.index, function=DeltaFunctionCall(arguments=arguments))
    function = DeltaFunctionCall(name=call.name, arguments=arguments)
    return DeltaToolCall(
        index=call.index, id=make_tool_call_id(), type="function", function=function
    )


def _find_token(token_ids: Sequence[int], token_id: int | None, start: int, skip: int = 0) -> int:
    """Returns the token's index from `start` on, past `skip` occurrences, or else the length."""
    with contextlib.suppress(ValueError):
        for _ in range(skip + 1):
            start = token_ids.index(token_id, start) + 1
        return start - 1
    return len(token_ids)


class Qwen3Parser(DelegatingParser):
    """A mixin for vLLM's composed parser class, which reads replies with `ReplyReader`."""

    # The class that converts parameter values. P15 replaces it.
    converter_class: ClassVar[type[StockConverter]] = StockConverter
    _prompt_ids: Sequence[int] | None = None
    _reader: ReplyReader | None = None
    _finished = True

    def _token_id(self, text: str) -> int | None:
        token_id = self.model_tokenizer.convert_tokens_to_ids(text)
        return None if token_id == getattr(self.model_tokenizer, "unk_token_id", None) else token_id

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        super().set_prompt_token_ids(prompt_token_ids)
        self._prompt_ids = prompt_token_ids

    def _initial_reasoning_state(self) -> ReasoningState:
        """Returns the state in which the prompt leaves the reasoning."""
        if self.reasoning_parser is None:
            return ReasoningState.NO_PARSER
        if self.is_reasoning_end(self._prompt_ids or []):
            return ReasoningState.ENDED
        think_start = self._token_id(markup.THINK)
        turn_start = self._token_id(TURN_START)
        if self._prompt_ids is None or think_start is None:
            return ReasoningState.OPEN
        markers = (think_start, turn_start)
        newest_first = reversed(self._prompt_ids)
        last_marker = next((token_id for token_id in newest_first if token_id in markers), None)
        return ReasoningState.OPEN if last_marker == think_start else ReasoningState.NOT_STARTED

    def _handles_request(self, request: Request) -> bool:
        """Returns False where vLLM's grammar has made the model write its calls as JSON."""
        if not request.tools or request.tool_choice in ("auto", "none", None):
            return True
        return self.tool_parser is not None and not self.tool_parser.supports_required_and_named

    def _new_reader(self, request: Request) -> ReplyReader:
        parses_tools = bool(request.tools) and self.tool_parser is not None
        schemas = _tool_schemas(request.tools) if parses_tools else ()
        converters = {name: self.converter_class(schema or {}) for name, schema in schemas}

        def make_writer(name: str, write: Callable[[str], None]) -> JsonArgumentsWriter:
            return JsonArgumentsWriter(converters.get(name) or self.converter_class({}), write)

        special_tokens = self.model_tokenizer.all_special_tokens
        self._initial_state = self._initial_reasoning_state()
        self._reasoning: list[str] = []
        engagement.count("P61c")
        return ReplyReader(
            self._initial_state,
            tools={name: converter.properties for name, converter in converters.items()},
            make_writer=make_writer if parses_tools else None,
            dropped_tokens=tuple(token for token in special_tokens if token not in READER_TAGS),
        )

    def _read(
        self, reader: ReplyReader, text: str, is_last: bool, request: Request, is_streaming: bool
    ) -> ReplyDelta:
        delta = reader.read(text, is_last)
        self._reasoning += delta.reasoning
        self._finished = is_last
        if request.tool_choice == "none":
            delta.calls.clear()
        elif request.tools and reader.reasoning_state is not ReasoningState.OPEN:
            record_tool_parser_invocation(
                is_tool_called=bool(delta.calls), is_streaming=is_streaming, request=request
            )
        return delta

    def parse(self, model_output: str, request: Request, *args: Any, **kwargs: Any) -> Any:
        if not self._handles_request(request):
            return super().parse(model_output, request, *args, **kwargs)
        self._reader = self._new_reader(request)
        delta = self._read(
            self._reader, model_output, is_last=True, request=request, is_streaming=False
        )
        calls = [
            FunctionCall(name=call.name, arguments="".join(call.arguments)) for call in delta.calls
        ]
        return "".join(delta.reasoning) or None, "".join(delta.content) or None, calls

    def parse_delta(
        self,
        delta_text: str,
        delta_token_ids: list[int],
        request: Request,
        prompt_token_ids: list[int] | None = None,
        *,
        finished: bool,
    ) -> DeltaMessage | None:
        if not self._handles_request(request):
            return super().parse_delta(
                delta_text, delta_token_ids, request, prompt_token_ids, finished=finished
            )
        # The Responses API can send one parser several turns.
        if self._reader is None or self._finished:
            if prompt_token_ids is not None:
                self.set_prompt_token_ids(prompt_token_ids)
            self._reader = self._new_reader(request)
        delta = self._read(self._reader, delta_text, finished, request, is_streaming=True)
        fields = {
            "reasoning": request.include_reasoning and "".join(delta.reasoning),
            "content": "".join(delta.content),
            "tool_calls": [_to_delta_tool_call(call) for call in delta.calls],
        }
        nonempty_fields = {key: value for key, value in fields.items() if value}
        return DeltaMessage(**nonempty_fields) if nonempty_fields or finished else None

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        """Returns the number of reasoning tokens, including the tags that the reasoning quotes."""
        if self._reader is None or self._token_id(markup.THINK_END) is None:
            return int(super().count_reasoning_tokens(token_ids))
        if not (reasoning := "".join(self._reasoning)):
            return 0
        think_start = _find_token(token_ids, self._token_id(markup.THINK), 0)
        opened_by_model = self._initial_state is ReasoningState.NOT_STARTED
        start = think_start + 1 if opened_by_model and think_start < len(token_ids) else 0
        ends = [
            _find_token(token_ids, self._token_id(tag), start, skip=reasoning.count(tag))
            for tag in (markup.THINK_END, markup.CALL)
        ]
        return min(ends) - start
