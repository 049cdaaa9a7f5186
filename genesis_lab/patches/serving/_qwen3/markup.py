"""Patterns for the tags that Qwen3 writes, which allow for its sloppy spellings."""

from regex import compile as pattern

from genesis_lab.patches.serving._qwen3.cursor import END

THINK = "<think>"
THINK_END = "</think>"
CALL = "<tool_call>"
CALL_END = "</tool_call>"
# How far into a reply a think tag may stand and still decide what came before it.
PREAMBLE_CHARACTERS = 200

_SPACE = r"\s{0,64}"
_NAME = rf"(?P<name>[^<>\n{END}]{{1,200}})>"
_PARAMETER = "< ?parameter ?="
_PARAMETER_END = "< ?/ ?parameter ?>"
_FUNCTION_END = r"</function\w{0,32}>"
_CUT_OFF = rf"(?:<[/\w=.-]{{0,200}})?{END}"
_BODY = f"{_PARAMETER}|{_FUNCTION_END}|{CALL_END}"
_MARKUP = f"(?:{_BODY}|<function=|{CALL}|{_CUT_OFF})"
# A few words that stray between a call's tags.
_STRAY_TEXT = f"[^<`{END}]{{1,200}}+"
_HEADER = f"(?P<take>{CALL}{_SPACE}<function={_NAME}){_SPACE}"

# A call is confirmed by what follows its name. In the middle of a line it takes more.
HEADER = pattern(rf"{_HEADER}(?:{_BODY}|{CALL}|{_CUT_OFF}|{_STRAY_TEXT}(?<=\n *){_PARAMETER})")
HEADER_IN_LINE = pattern(f"{_HEADER}(?:{_BODY})")
BARE_HEADER = pattern(f"(?P<take><function={_NAME}){_SPACE}(?:{_BODY})")
BARE_HEADER_IN_LINE = pattern(rf"(?P<take><function={_NAME})\r?\n(?:{_BODY})")
HEADER_ON_ONE_LINE = pattern(f"(?:{CALL} ?)?<function={_NAME} ?<")

CALL_TAG = pattern(CALL)
PARAMETER = pattern(f"{_SPACE}{_PARAMETER}{_NAME}")
FUNCTION_END = pattern(f"{_SPACE}(?:{_FUNCTION_END}|{_PARAMETER_END})")
STRAY_TEXT = pattern(f"(?P<take>{_SPACE}{_STRAY_TEXT})(?:{_PARAMETER}|{_FUNCTION_END})")
CALL_END_TAG = pattern(f"{_SPACE}{CALL_END}")
CUT_OFF = pattern(f"(?P<take>{_SPACE}<[/\\w=.-]{{0,200}}){END}")
NEWLINE = pattern(r"\r?\n")
LAST_NEWLINE = pattern(rf"(?P<take>\r?\n){END}")

JSON_HEADER = pattern(rf'(?P<take>{CALL}{_SPACE})\{{{_SPACE}"')
NEXT_CALL_OR_END = pattern(f"{_SPACE}(?:{CALL}|{THINK_END}|{_CUT_OFF})")

TAG_IN_VALUE = pattern(
    r"(?P<line>\r?\n[ \t]{0,16})?"
    f"(?:(?P<closer>{_PARAMETER_END})|{_PARAMETER}{_NAME}|(?P<call>{CALL})"
    f"|(?P<function><function={_NAME})|{_FUNCTION_END}|{CALL_END})"
)
MORE_MARKUP = pattern(f"{_SPACE}{_MARKUP}")
MARKUP_ON_NEXT_LINE = pattern(rf"\r?\n{_SPACE}{_MARKUP}")
CLOSERS_THEN_FENCE = pattern(
    f"(?:{_SPACE}(?:{_FUNCTION_END}|{CALL_END})){{1,2}}{_SPACE}(?:```|~~~)"
)

THINK_TAG = pattern("</?think>")
THINK_END_TAG = pattern(THINK_END)
FIRST_THINK_TAG = pattern(rf"(?:[^`]|`{{1,8}}+[^`]){{0,{PREAMBLE_CHARACTERS}}}?(?P<tag></?think>)")
LINE_END = pattern(rf"\r?\n|{END}")
