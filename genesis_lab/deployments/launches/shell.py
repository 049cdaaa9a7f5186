"""Reads the commands that a shell script would run from its syntax tree. Nothing is executed."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from genesis_lab.deployments.launches.interpolation import Variables, check_length
from genesis_lab.errors import InputError

MAX_BYTES = 2**18
MAX_WORDS = 2000
_BRANCH_NODES = ("if_statement", "case_statement", "while_statement", "for_statement", "list")
_SKIPPED_NODES = ("comment", "heredoc_body", "command_substitution", "test_command")
_OPERATORS = (":-", "-", ":=", "=", ":+", "+", ":?", "?")
# Marks where word splitting cuts the result of an expansion.
_WORD_BREAK = "\0"


@dataclass(frozen=True)
class Command:
    words: list[str]
    # The variables that were exported before it, or assigned in front of it.
    environment: dict[str, str]


def _source_text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def _arguments_after_redirections(node: Node) -> list[Node]:
    """Returns a command's arguments that follow a redirection.

    The parser takes them for more destinations, of a whole `a && b` or `a | b`.
    """
    while node.parent and node.parent.type in ("list", "pipeline") and not node.next_sibling:
        node = node.parent
    redirections = node.parent.children_by_field_name("redirect") if node.parent else []
    return [
        word
        for redirection in redirections
        for word in redirection.children_by_field_name("destination")[1:]
    ]


class Script:
    """A parsed script. `commands` holds its commands in order, with variables expanded."""

    def __init__(
        self, text: str, environ: Mapping[str, str], arguments: Sequence[str] = ()
    ) -> None:
        positional = {str(number): value for number, value in enumerate(arguments, 1)}
        self.variables = Variables({**environ, **positional})
        self.commands: list[Command] = []
        # These three dicts are ordered sets.
        self.exported: dict[str, None] = {}
        self.set_in_branches: dict[str, None] = {}
        # Syntax whose value only running the script would give.
        self.unevaluated: dict[str, None] = {}
        self._arrays = {"@": list(arguments), "*": list(arguments)}
        # A pasted line keeps its prompt, or spaces after a backslash.
        text = re.sub(r"\A\s*\$ ", "", text.replace(_WORD_BREAK, ""))
        text = re.sub(r"\\[ \t]+\n", "\\\n", text)
        tree = Parser(Language(tree_sitter_bash.language())).parse(text.encode(errors="replace"))
        self.has_syntax_error = tree.root_node.has_error
        try:
            self._visit(tree.root_node, in_branch=False)
        except RecursionError:
            raise InputError("the script is nested too deeply.") from None

    def commands_except(self, excluded: Command) -> list[list[str]]:
        """Returns the words of every other command."""
        return [command.words for command in self.commands if command is not excluded]

    def _lookup(self, name: str, operator: str, quoted: bool) -> str | None:
        """Returns the value of `${name<operator>word}`, or None where that value is `word`."""
        if name in self._arrays:
            items = self.variables.count_towards_limit(_WORD_BREAK.join(self._arrays[name]))
            return items or (None if "-" in operator else _WORD_BREAK)
        value = self.variables.substitute(name, operator)
        return value if quoted or value is None else re.sub(r"\s+", _WORD_BREAK, value)

    def _expand_parameter(self, node: Node, quoted: bool) -> str:
        parts = node.children
        parameter = _source_text(node.named_children[0]) if node.named_children else ""
        name = parameter.removesuffix("[@]").removesuffix("[*]")
        if name != parameter and name not in self.variables.values:
            self._arrays.setdefault(name, [])
        operator = parts[2].type if node.type == "expansion" and len(parts) > 3 else ""
        if operator not in ("", *_OPERATORS) or not re.fullmatch(r"\w+|[@*]", name):
            return self._keep_unevaluated(node)
        if name in self._arrays and operator.endswith("+"):
            value = None if self._arrays[name] else _WORD_BREAK
        else:
            value = self._lookup(name, operator, quoted)
        if value is None:
            value = self._expand_parts(parts[3:-1], quoted)
            if operator.endswith("="):
                self.variables.values[name] = value.replace(_WORD_BREAK, " ")
        return value

    def _keep_unevaluated(self, node: Node) -> str:
        self.unevaluated[_source_text(node)] = None
        return _source_text(node)

    def _expand_parts(self, parts: Sequence[Node], quoted: bool) -> str:
        result = ""
        for previous, part in zip([None, *parts], parts, strict=False):
            if previous and part.start_byte > previous.end_byte:
                result += " " if quoted else _WORD_BREAK
            result = check_length(result + self._expand(part, quoted))
        return result

    def _expand_double_quoted(self, node: Node) -> str:
        source = node.text or b""
        expansions = [child for child in node.named_children if child.type != "string_content"]
        result = ""
        position = 1
        for part in [*expansions, None]:
            # The parser counts the spaces before an expansion as part of it.
            spaces = len(_source_text(part)) - len(_source_text(part).lstrip())
            end = part.start_byte - node.start_byte + spaces if part else len(source) - 1
            literal = source[position:end].decode(errors="replace")
            result += re.sub(r'\\([$`"\\])|\\\n', r"\1", literal)
            if part:
                result = check_length(result + self._expand(part, quoted=True))
                position = part.end_byte - node.start_byte
        return result

    def _expand(self, node: Node, quoted: bool) -> str:
        match node.type:
            case "string":
                return self._expand_double_quoted(node)
            case "raw_string":
                return _source_text(node)[1:-1]
            case "simple_expansion" | "expansion":
                return self._expand_parameter(node, quoted)
            case "concatenation" | "command_name":
                return self._expand_parts(node.children, quoted)
            case "command_substitution" | "arithmetic_expansion" | "ansi_c_string":
                return self._keep_unevaluated(node)
        text = _source_text(node)
        if not quoted:
            text = re.sub(r"(?<!\\)\s+", _WORD_BREAK, text)
        if text.startswith("~/") and (home := self.variables.get("HOME")):
            text = home + text[1:]
        return re.sub(r"\\\n|\\(.)", r"\1", text)

    def _expand_words(self, nodes: Sequence[Node]) -> Iterator[str]:
        for node in nodes:
            value = self._expand(node, quoted=False)
            if not value and node.type in ("string", "raw_string"):
                yield ""
            else:
                yield from filter(None, value.split(_WORD_BREAK))

    def _expand_assignment(self, node: Node) -> tuple[str, str]:
        """Returns the name and the value of NAME=value."""
        value = node.child_by_field_name("value")
        text = self._expand(value, quoted=True).replace(_WORD_BREAK, " ") if value else ""
        return _source_text(node.child_by_field_name("name")), text

    def _visit_assignment(self, node: Node, in_branch: bool) -> None:
        name = _source_text(node.child_by_field_name("name"))
        value = node.child_by_field_name("value")
        if in_branch:
            self.set_in_branches[name] = None
            if self.variables.values.get(name) or name in self._arrays:
                return
        appends = any(child.type == "+=" for child in node.children)
        if value and value.type == "array":
            elements = [child for child in value.named_children if child.type != "comment"]
            earlier_items = self._arrays.get(name, []) if appends else []
            self._arrays[name] = [*earlier_items, *self._expand_words(elements)]
            check_length(" ".join(self._arrays[name]))
        else:
            earlier_text = self.variables.values.get(name, "") if appends else ""
            _, text = self._expand_assignment(node)
            self.variables.values[name] = check_length(earlier_text + text)

    def _visit_command(self, node: Node) -> None:
        assignments = [child for child in node.children if child.type == "variable_assignment"]
        assigned = dict(map(self._expand_assignment, assignments))
        parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        words = list(self._expand_words([*parts, *_arguments_after_redirections(node)]))
        if len(words) > MAX_WORDS or len(self.commands) >= MAX_WORDS:
            raise InputError(f"it has over {MAX_WORDS:,} commands, or that many words in one.")
        self.commands.append(Command(words, self._exported_values() | assigned))

    def _visit(self, node: Node, in_branch: bool) -> None:
        if node.type == "command":
            self._visit_command(node)
        elif node.type == "variable_assignment":
            self._visit_assignment(node, in_branch)
        elif node.type not in _SKIPPED_NODES:
            # `a && b` is a branch only if `a` is a test.
            is_sequence = node.type == "list" and not _source_text(node).startswith(("[", "test "))
            is_branch = node.type in _BRANCH_NODES and not is_sequence
            for child in node.named_children:
                self._visit(child, in_branch or is_branch)
            if node.type == "declaration_command" and node.children[0].type == "export":
                for child in node.named_children:
                    self.exported[_source_text(child).partition("=")[0]] = None

    def _exported_values(self) -> dict[str, str]:
        values = self.variables.values
        return {name: values[name] for name in self.exported if name in values}


def split(line: str) -> list[str]:
    """Splits a command string into words as Compose does: quotes count, and nothing expands."""
    try:
        return shlex.split(line)
    except ValueError as error:
        raise InputError(f"a command cannot be split into words: {error}.") from None
