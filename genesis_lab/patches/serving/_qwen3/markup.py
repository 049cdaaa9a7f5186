"""The tags that Qwen3 writes, with the slack that it takes in writing them."""

from regex import compile as pattern

from genesis_lab.patches.serving._qwen3.cursor import END

THINK, THINK_END, CALL, CALL_END = "<think>", "</think>", "<tool_call>", "</tool_call>"
# How far into a reply a think tag may stand and still decide what came before it.
PREAMBLE_CHARACTERS = 200

_GAP = r"\s{0,64}"
_NAME = rf"(?P<name>[^<>\n{END}]{{1,200}})>"
_PARAMETER = "< ?parameter ?="
_PARAMETER_END = "< ?/ ?parameter ?>"
_FUNCTION_END = r"</function\w{0,32}>"
_CUT_OFF = rf"(?:<[/\w=.-]{{0,200}})?{END}"
_BODY = f"{_PARAMETER}|{_FUNCTION_END}|{CALL_END}"
_MARKUP = f"(?:{_BODY}|<function=|{CALL}|{_CUT_OFF})"
# A few words that stray between a call's tags.
_ASIDE = f"[^<`{END}]{{1,200}}+"
_HEADER = f"(?P<take>{CALL}{_GAP}<function={_NAME}){_GAP}"

# A call is confirmed by what follows its name. In the middle of a line it takes more.
HEADER = pattern(rf"{_HEADER}(?:{_BODY}|{CALL}|{_CUT_OFF}|{_ASIDE}(?<=\n *){_PARAMETER})")
HEADER_IN_LINE = pattern(f"{_HEADER}(?:{_BODY})")
BARE_HEADER = pattern(f"(?P<take><function={_NAME}){_GAP}(?:{_BODY})")
BARE_HEADER_IN_LINE = pattern(rf"(?P<take><function={_NAME})\r?\n(?:{_BODY})")
HEADER_ON_ONE_LINE = pattern(f"(?:{CALL} ?)?<function={_NAME} ?<")

OPENING = pattern(CALL)
PARAMETER = pattern(f"{_GAP}{_PARAMETER}{_NAME}")
FUNCTION_END = pattern(f"{_GAP}(?:{_FUNCTION_END}|{_PARAMETER_END})")
ASIDE = pattern(f"(?P<take>{_GAP}{_ASIDE})(?:{_PARAMETER}|{_FUNCTION_END})")
CLOSING = pattern(f"{_GAP}{CALL_END}")
CUT_OFF = pattern(f"(?P<take>{_GAP}<[/\\w=.-]{{0,200}}){END}")
NEWLINE = pattern(r"\r?\n")
LAST_NEWLINE = pattern(rf"(?P<take>\r?\n){END}")

JSON_HEADER = pattern(rf'(?P<take>{CALL}{_GAP})\{{{_GAP}"')
NEXT_CALL_OR_END = pattern(f"{_GAP}(?:{CALL}|{THINK_END}|{_CUT_OFF})")

TAG_IN_VALUE = pattern(
    r"(?P<line>\r?\n[ \t]{0,16})?"
    f"(?:(?P<closer>{_PARAMETER_END})|{_PARAMETER}{_NAME}|(?P<call>{CALL})"
    f"|(?P<function><function={_NAME})|{_FUNCTION_END}|{CALL_END})"
)
MORE_MARKUP = pattern(f"{_GAP}{_MARKUP}")
MARKUP_ON_NEXT_LINE = pattern(rf"\r?\n{_GAP}{_MARKUP}")
CLOSERS_THEN_FENCE = pattern(f"(?:{_GAP}(?:{_FUNCTION_END}|{CALL_END})){{1,2}}{_GAP}(?:```|~~~)")

THINK_TAG = pattern("</?think>")
THINK_END_TAG = pattern(THINK_END)
FIRST_THINK_TAG = pattern(rf"(?:[^`]|`{{1,8}}+[^`]){{0,{PREAMBLE_CHARACTERS}}}?(?P<tag></?think>)")
LINE_END = pattern(rf"\r?\n|{END}")
