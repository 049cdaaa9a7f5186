"""The commands that a shell script would run, from its syntax tree. Nothing is executed."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from genesis_lab.deployments.launches.interpolation import Variables, limited
from genesis_lab.errors import InputError

MAX_BYTES, MAX_WORDS = 2**18, 2000
_BRANCHES = ("if_statement", "case_statement", "while_statement", "for_statement", "list")
_UNREAD = ("comment", "heredoc_body", "command_substitution", "test_command")
_OPERATORS = (":-", "-", ":=", "=", ":+", "+", ":?", "?")
# Outside quotes, these stand between the words that an expansion makes.
_BREAK = "\0"


@dataclass(frozen=True)
class Command:
    words: list[str]
    # What was exported before it, and assigned in front of it.
    environment: dict[str, str]


def _text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def _after_redirections(node: Node) -> list[Node]:
    """The parser takes such words for more destinations, of a whole `a && b` or `a | b`."""
    while node.parent and node.parent.type in ("list", "pipeline") and not node.next_sibling:
        node = node.parent
    redirections = node.parent.children_by_field_name("redirect") if node.parent else []
    return [word for r in redirections for word in r.children_by_field_name("destination")[1:]]


class Script:
    def __init__(self, text: str, known: Mapping[str, str], arguments: Sequence[str] = ()) -> None:
        self.variables = Variables({**known, **{str(n): a for n, a in enumerate(arguments, 1)}})
        self.commands: list[Command] = []
        self.exported: dict[str, None] = {}
        # Variables that are set in a branch, and syntax that only running it would decide.
        self.in_branches: dict[str, None] = {}
        self.unevaluated: dict[str, None] = {}
        self._lists = {"@": list(arguments), "*": list(arguments)}
        # A pasted line keeps its prompt, or spaces after a backslash.
        text = re.sub(r"\\[ \t]+\n", "\\\n", re.sub(r"\A\s*\$ ", "", text.replace(_BREAK, "")))
        tree = Parser(Language(tree_sitter_bash.language())).parse(text.encode(errors="replace"))
        self.has_syntax_error = tree.root_node.has_error
        try:
            self._run(tree.root_node, in_branch=False)
        except RecursionError:
            raise InputError("the script is nested too deeply.") from None

    def _lookup(self, name: str, operator: str, quoted: bool) -> str | None:
        if name in self._lists:
            items = self.variables.counted(_BREAK.join(self._lists[name]))
            return items or (None if "-" in operator else _BREAK)
        value = self.variables.choose(name, operator)
        return value if quoted or value is None else re.sub(r"\s+", _BREAK, value)

    def _expansion(self, node: Node, quoted: bool) -> str:
        named, parts = node.named_children, node.children
        whole = _text(named[0]) if named else ""
        name = whole.removesuffix("[@]").removesuffix("[*]")
        if name != whole and name not in self.variables.values:
            self._lists.setdefault(name, [])
        operator = parts[2].type if node.type == "expansion" and len(parts) > 3 else ""
        if operator not in ("", *_OPERATORS) or not re.fullmatch(r"\w+|[@*]", name):
            return self._as_text(node)
        if name in self._lists and operator.endswith("+"):
            value = None if self._lists[name] else _BREAK
        else:
            value = self._lookup(name, operator, quoted)
        if value is None:
            value = self._joined(parts[3:-1], quoted)
            if operator.endswith("="):
                self.variables.values[name] = value.replace(_BREAK, " ")
        return value

    def _as_text(self, node: Node) -> str:
        self.unevaluated[_text(node)] = None
        return _text(node)

    def _joined(self, parts: Sequence[Node], quoted: bool) -> str:
        result = ""
        for before, part in zip([None, *parts], parts, strict=False):
            if before and part.start_byte > before.end_byte:
                result += " " if quoted else _BREAK
            result = limited(result + self._value(part, quoted))
        return result

    def _string(self, node: Node) -> str:
        source, result, at = node.text or b"", "", 1
        for part in [*(c for c in node.named_children if c.type != "string_content"), None]:
            # The parser counts the spaces before an expansion as part of it.
            lead = len(_text(part)) - len(_text(part).lstrip())
            end = part.start_byte - node.start_byte + lead if part else len(source) - 1
            between = source[at:end].decode(errors="replace")
            result += re.sub(r'\\([$`"\\])|\\\n', r"\1", between)
            if part:
                result = limited(result + self._value(part, quoted=True))
                at = part.end_byte - node.start_byte
        return result

    def _value(self, node: Node, quoted: bool) -> str:
        match node.type:
            case "string":
                return self._string(node)
            case "raw_string":
                return _text(node)[1:-1]
            case "simple_expansion" | "expansion":
                return self._expansion(node, quoted)
            case "concatenation" | "command_name":
                return self._joined(node.children, quoted)
            case "command_substitution" | "arithmetic_expansion" | "ansi_c_string":
                return self._as_text(node)
        text = _text(node) if quoted else re.sub(r"(?<!\\)\s+", _BREAK, _text(node))
        if text.startswith("~/") and (home := self.variables.get("HOME")):
            text = home + text[1:]
        return re.sub(r"\\\n|\\(.)", r"\1", text)

    def _words(self, nodes: Sequence[Node]) -> Iterator[str]:
        for node in nodes:
            value = self._value(node, quoted=False)
            is_empty_text = not value and node.type in ("string", "raw_string")
            yield from [""] if is_empty_text else filter(None, value.split(_BREAK))

    def _assigned(self, node: Node) -> tuple[str, str]:
        value = node.child_by_field_name("value")
        text = self._value(value, quoted=True).replace(_BREAK, " ") if value else ""
        return _text(node.child_by_field_name("name")), text

    def _assign(self, node: Node, in_branch: bool) -> None:
        name, value = _text(node.child_by_field_name("name")), node.child_by_field_name("value")
        if in_branch:
            self.in_branches[name] = None
            if self.variables.values.get(name) or name in self._lists:
                return
        appends = any(child.type == "+=" for child in node.children)
        if value and value.type == "array":
            items = self._words([n for n in value.named_children if n.type != "comment"])
            self._lists[name] = [*(self._lists.get(name, []) * appends), *items]
            limited(" ".join(self._lists[name]))
        else:
            before = self.variables.values.get(name, "") * appends
            self.variables.values[name] = limited(before + self._assigned(node)[1])

    def _command(self, node: Node) -> None:
        own = dict(self._assigned(n) for n in node.children if n.type == "variable_assignment")
        parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        words = list(self._words([*parts, *_after_redirections(node)]))
        if len(words) > MAX_WORDS or len(self.commands) >= MAX_WORDS:
            raise InputError(f"it has over {MAX_WORDS:,} commands, or that many words in one.")
        self.commands.append(Command(words, self.environment() | own))

    def _run(self, node: Node, in_branch: bool) -> None:
        if node.type == "command":
            self._command(node)
        elif node.type == "variable_assignment":
            self._assign(node, in_branch)
        elif node.type not in _UNREAD:
            # `a && b` is a branch only if `a` is a test.
            is_plain = node.type == "list" and not _text(node).startswith(("[", "test "))
            for child in node.named_children:
                self._run(child, in_branch or (node.type in _BRANCHES and not is_plain))
            if node.type == "declaration_command" and node.children[0].type == "export":
                self.exported |= {_text(n).partition("=")[0]: None for n in node.named_children}

    def environment(self) -> dict[str, str]:
        values = self.variables.values
        return {name: values[name] for name in self.exported if name in values}


def split(line: str) -> list[str]:
    """As Compose splits a command that is one string: quotes count, and nothing is expanded."""
    try:
        return shlex.split(line)
    except ValueError as error:
        raise InputError(f"a command cannot be split into words: {error}.") from None
