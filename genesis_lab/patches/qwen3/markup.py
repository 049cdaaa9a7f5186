"""The tags that Qwen3 writes, with the slack that it takes in writing them."""

from regex import compile as pattern

from genesis_lab.patches.qwen3.cursor import END

THINK, THINK_END, CALL, CALL_END = "<think>", "</think>", "<tool_call>", "</tool_call>"
# How far into a reply a think tag may stand and still decide what came before it.
PREAMBLE_CHARACTERS = 200

_GAP = r"\s{0,64}"
_NAME = rf"(?P<name>[^<>\n{END}]{{1,200}})>"
_FUNCTION_END = r"</function\w{0,32}>"
_CUT_OFF = rf"(?:<[/\w=.-]{{0,200}})?{END}"
_BODY = f"<parameter=|{_FUNCTION_END}|{CALL_END}"
_HEADER = f"(?P<take>{CALL}{_GAP}<function={_NAME}){_GAP}"

# A call is confirmed by what follows its name. In the middle of a line it takes more.
HEADER = pattern(f"{_HEADER}(?:{_BODY}|{CALL}|{_CUT_OFF})")
HEADER_IN_LINE = pattern(f"{_HEADER}(?:{_BODY})")
BARE_HEADER = pattern(f"(?P<take><function={_NAME}){_GAP}(?:{_BODY})")
BARE_HEADER_IN_LINE = pattern(rf"(?P<take><function={_NAME})\n<parameter=")

PARAMETER = pattern(f"{_GAP}<parameter={_NAME}")
FUNCTION_END = pattern(f"{_GAP}(?:{_FUNCTION_END}|</parameter>)")
CLOSING = pattern(f"{_GAP}{CALL_END}")
CUT_OFF = pattern(f"(?P<take>{_GAP}<[/\\w=.-]{{0,200}}){END}")
NEWLINE = pattern("\n")
LAST_NEWLINE = pattern(f"(?P<take>\n){END}")

TAG_IN_VALUE = pattern(
    r"(?P<line>\n[ \t]{0,16})?"
    f"(?:(?P<closer></parameter>)|<parameter={_NAME}|(?P<call>{CALL})|{_FUNCTION_END}|{CALL_END})"
)
MORE_MARKUP = pattern(f"{_GAP}(?:{_BODY}|<function=|{CALL}|{_CUT_OFF})")
PLAIN_VALUE = pattern(f"[^<\n{END}]*")

THINK_TAG = pattern("</?think>")
FIRST_THINK_TAG = pattern(rf"(?:[^`]|`{{1,8}}+[^`]){{0,{PREAMBLE_CHARACTERS}}}?(?P<tag></?think>)")
BACKTICK = pattern("`")
LINE_END = pattern(f"[\n{END}]")
TICKS = pattern("(?P<take>`{1,32}+)[^`]")
FENCE = pattern(rf"(?P<take>`{{3,32}}+|~{{3,32}}+)[^`\n{END}]{{0,80}}\n")
FENCE_END = pattern(rf"(?P<take>`{{3,32}}+|~{{3,32}}+)[ \t\r]{{0,16}}[\n{END}]")
PLAIN_PROSE = pattern(f"[^<`~\n{END}]*")
