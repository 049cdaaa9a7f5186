"""P61c, P27, PN56 and P15: Qwen3's reasoning and tool calls reach the client as they were meant."""

from collections.abc import Callable, Mapping
from typing import Any

from genesis_lab.catalogue.declaration import EngineFeatures, Patch
from genesis_lab.catalogue.traffic import needs_chat
from genesis_lab.overlay.hooks import around
from genesis_lab.patches.serving import qwen3_parser_demo

TOOL_PARSERS = ("qwen3_coder", "qwen3_xml")


def install_reader(_: Mapping[str, Any]) -> None:
    """Installs P61c, which mixes `Qwen3Parser` into the parser class of a Qwen3 server."""
    from vllm.parser.parser_manager import ParserManager

    @around(ParserManager, "_compose_parser")
    def compose_parser(stock: Callable[..., Any], **options: Any) -> Any:
        parser_class = stock(**options)
        if parser_class is None or options["is_harmony"]:
            return parser_class
        features = EngineFeatures(
            reasoning_parser=parser_class.reasoning_parser_cls and options["reasoning_parser_name"],
            tool_parser=parser_class.tool_parser_cls and options["tool_parser_name"],
        )
        if not _parses_qwen3(features):
            return parser_class
        from genesis_lab.patches.serving._qwen3.adapter import Qwen3Parser

        return type(parser_class.__name__, (Qwen3Parser, parser_class), {})


def install_converter(_: Mapping[str, Any]) -> None:
    """Installs P15, which replaces the conversion of values in P61c's reader."""
    from genesis_lab.patches.serving._qwen3.adapter import Qwen3Parser
    from genesis_lab.patches.serving._qwen3.values import PythonLiteralConverter

    Qwen3Parser.converter_class = PythonLiteralConverter


def _parses_qwen3(engine: EngineFeatures) -> bool:
    """Returns whether at least one parser is on, and each that is on is Qwen3's."""
    return (
        bool(engine.reasoning_parser or engine.tool_parser)
        and engine.reasoning_parser in ("qwen3", None)
        and engine.tool_parser in (*TOOL_PARSERS, None)
    )


_APPLIES_WHEN = "the reasoning parser is qwen3, with qwen3_coder or qwen3_xml for tools"
P61C = Patch(
    id="P61c",
    name="confirm-call-before-commit",
    flag="GENESIS_ENABLE_P61C_QWEN3CODER_DEFERRED_COMMIT",
    purpose=(
        "Stock starts a tool call at any mention of its tags, and swallows the text after it. "
        "This starts one only when a function's name and its body follow, and leaves mentions "
        "and examples in code as text."
    ),
    applies_when=_APPLIES_WHEN,
    applies=_parses_qwen3,
    why_unreached=needs_chat,
    install=install_reader,
    counts="replies read",
    depends_on=(
        "vllm.parser.parser_manager:ParserManager._compose_parser",
        "vllm.parser.abstract_parser:DelegatingParser.parse",
        "vllm.parser.abstract_parser:DelegatingParser.parse_delta",
        "vllm.parser.qwen3:qwen3_config",
    ),
    credit="Genesis; club-3090#72, vllm#56658, vllm#57541",
    preset="recommended",
    demo=qwen3_parser_demo.show_tags_in_text,
)

PATCHES = (
    P61C,
    P61C.alias(
        "P27",
        "text-before-think",
        "GENESIS_ENABLE_P27",
        "Stock files text ahead of the model's own <think> as reasoning, and drops a </think> that "
        "the answer quotes. P61c's reader keeps both in the answer.",
        "Genesis",
    ),
    P61C.alias(
        "PN56",
        "arguments-survive-odd-markup",
        "GENESIS_ENABLE_PN56_QWEN3CODER_XML_FALLBACK",
        "When a call's markup breaks off, or a value holds a tag, stock sends empty arguments or "
        "unfinished JSON. P61c's reader keeps the values, always closes the JSON, and keeps the "
        "text after a call.",
        "Genesis; vllm#41466, vllm#57699, vllm#56263",
    ),
    Patch(
        id="P15",
        name="python-values-in-arguments",
        flag="GENESIS_ENABLE_P15",
        purpose=(
            "Qwen3 writes None, True and ['a'] where JSON is due, and stock passes them on as "
            "strings, as it does any value whose type is behind $ref. This gives each the type "
            "that its schema asks for, and leaves plain strings alone."
        ),
        applies_when=_APPLIES_WHEN,
        applies=_parses_qwen3,
        why_unreached=needs_chat,
        install=install_converter,
        counts="values typed differently from stock",
        depends_on=(
            "vllm.tool_parsers.utils:coerce_to_schema_type",
            "vllm.tool_parsers.utils:extract_types_from_schema",
        ),
        credit="Genesis; vllm#38996, vllm#38885, vllm#46924",
        preset="recommended",
        requires=("P61c",),
        demo=qwen3_parser_demo.show_python_values,
    ),
)
