"""Finds where bash's quotes, expansions, comments and here-documents end.

tree-sitter's grammar trips over valid text inside these, so it gets a skeleton in which they are
plain words. A skeleton is as long as its script, so positions in one hold in the other.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from genesis_lab.privacy import HIDDEN

_WORD_START = r"(?<![^\s;&|()])"
_OPENER = r"""\\.|\$?['"]|\$[({\[]|`"""
_QUOTED = re.compile(_OPENER, re.DOTALL)
_IN_DOUBLE_QUOTES = re.compile(r"""\\.|\$[({\[]|`|(?P<end>")""", re.DOTALL)
_IN_BRACES = re.compile(rf"{_OPENER}|(?P<end>\}})", re.DOTALL)
_IN_TEST = re.compile(rf"{_OPENER}|(?P<end>(?<=[\s)])\]\](?![^\s;&|)]))", re.DOTALL)
_IN_ARITHMETIC = re.compile(rf"{_OPENER}|(?P<open>\()|(?P<end>\))", re.DOTALL)
_IN_OLD_ARITHMETIC = re.compile(rf"{_OPENER}|(?P<open>\[)|(?P<end>\])", re.DOTALL)
_SIMPLE_ENDS = {
    "'": re.compile(r"[^']*'"),
    "$'": re.compile(r"(?:\\.|[^'\\])*'", re.DOTALL),
    "`": re.compile(r"(?:\\.|[^`\\])*`", re.DOTALL),
}
_DELIMITER = r"""(?:'[^'\n]*'|"[^"\n]*"|[^\s;&|()<>])+"""
_IN_SCRIPT = re.compile(
    rf"(?P<quoted>{_OPENER})|(?P<comment>{_WORD_START}#[^\n]*)|(?P<secret>{HIDDEN})|<<<"
    rf"|(?P<heredoc><<(?P<strips_tabs>-?)[ \t]*(?P<delimiter>{_DELIMITER}))"
    rf"|(?P<test>{_WORD_START}\[\[(?=\s))|(?P<arithmetic>\(\()|(?P<group>[<>=?*+@]\()"
    rf"|{_WORD_START}(?:case(?=\s+\S.*?\sin\b)|esac\b)|[()\n]",
    re.DOTALL,
)
REDIRECTION = r"(?:(?<![^\s;&|()])\d+)?(?:<<<|[<>]&|&>>?|>>|>\||<>|[<>])"
_TOKEN = re.compile(rf"(?P<operator>{REDIRECTION})[ \t]*(?P<target>[^\s<>;&|()]*)|[^\s<>&]+")
# All else that the grammar needs to see.
_NOT_STRUCTURE = re.compile(r"[^\s;&|()<>A-Za-z0-9{}!]|(?<=[^\s;&|()])[{}!]|[{}!](?=[^\s;&|()<>])")


class UnclosedError(Exception):
    """A quote or an expansion is never closed."""


class Word(NamedTuple):
    """A word as it is written, and where it stands in its script."""

    text: str
    start: int
    end: int


class HereDocument(NamedTuple):
    text: str
    is_quoted: bool
    # Where the line that closes it ends.
    end: int


def _skip_to_end(text: str, position: int, tokens: re.Pattern[str]) -> int:
    while token := tokens.search(text, position):
        if token.lastgroup == "end":
            return token.end()
        if token.lastgroup == "open":
            position = _skip_to_end(text, token.end(), tokens)
        else:
            position = end_of_quoted(text, token.start())
    raise UnclosedError


def end_of_quoted(text: str, start: int) -> int:
    """Returns the end of the escape, the quote, or the bracketed expansion at `start`."""
    opener = _QUOTED.match(text, start)
    assert opener
    match opener[0]:
        case '"' | '$"':
            return _skip_to_end(text, opener.end(), _IN_DOUBLE_QUOTES)
        case "${":
            return _skip_to_end(text, opener.end(), _IN_BRACES)
        case "$[":
            return _skip_to_end(text, opener.end(), _IN_OLD_ARITHMETIC)
        case "$(":
            return end_of_arithmetic(text, start + 1) or Skeleton(text).scan(opener.end())
        case "'" | "$'" | "`":
            if closed := _SIMPLE_ENDS[opener[0]].match(text, opener.end()):
                return closed.end()
            raise UnclosedError
    return opener.end()


def mask_quoted(word: str) -> str:
    """Returns a word of the same length, with underscores for its quotes and expansions."""
    masked = ""
    while token := _QUOTED.search(word, len(masked)):
        try:
            end = end_of_quoted(word, token.start())
        except UnclosedError:
            end = len(word)
        masked += word[len(masked) : token.start()] + "_" * (end - token.start())
    return masked + word[len(masked) :]


def end_of_arithmetic(text: str, start: int) -> int | None:
    """Returns the end of a `((...))` at `start`, or None if its brackets open two subshells."""
    if not text.startswith("((", start):
        return None
    end = _skip_to_end(text, start + 2, _IN_ARITHMETIC)
    return end + 1 if text.startswith(")", end) else None


@dataclass
class Skeleton:
    """A script with its quoted parts masked, and its comments blanked."""

    source: str
    is_complete: bool = True
    # By the position of their operators.
    here_documents: dict[int, HereDocument] = field(default_factory=dict)
    text: str = ""
    _masks: list[tuple[int, int, str]] = field(default_factory=list)

    @classmethod
    def of(cls, source: str) -> "Skeleton":
        skeleton = cls(source)
        try:
            skeleton.scan(0, is_nested=False)
        except UnclosedError:
            skeleton.is_complete = False
        pieces = []
        position = 0
        for start, end, filler in skeleton._masks:
            pieces += [source[position:start], filler * (end - start)]
            position = end
        masked = "".join([*pieces, source[position:]])
        skeleton.text = re.sub(r"[^\x20-\x7e\t\n]", "_", _NOT_STRUCTURE.sub("_", masked))
        return skeleton

    def _read_here_document(self, operator: re.Match[str], start: int) -> int:
        """Keeps the document whose body begins at `start`, and returns where its last line ends."""
        delimiter = re.sub(r"""['"\\]""", "", operator["delimiter"])
        indent = "\t*" if operator["strips_tabs"] else ""
        closing = re.compile(rf"^{indent}{re.escape(delimiter)}$|\Z", re.MULTILINE)
        last_line = closing.search(self.source, start)
        assert last_line
        body = re.sub(f"(?m)^{indent}", "", self.source[start : last_line.start()])
        is_quoted = delimiter != operator["delimiter"]
        self.here_documents[operator.start()] = HereDocument(body, is_quoted, last_line.end())
        self._masks.append((min(start, last_line.end()), last_line.end(), " "))
        return last_line.end()

    def _end_of_word_part(self, token: re.Match[str]) -> int | None:
        """Returns the end of what the token opens, if bash reads that as part of a word."""
        if token["quoted"]:
            return end_of_quoted(self.source, token.start())
        if token["secret"]:
            return token.end()
        if token["test"]:
            return _skip_to_end(self.source, token.end(), _IN_TEST)
        if token["arithmetic"]:
            return end_of_arithmetic(self.source, token.start())
        return Skeleton(self.source).scan(token.end()) if token["group"] else None

    def _is_between_words(self, token: re.Match[str]) -> bool:
        around = self.source[max(token.start() - 1, 0) : token.end() + 1]
        return token[0] == "\\\n" and (around[0].isspace() or around[-1].isspace())

    def scan(self, position: int, is_nested: bool = True) -> int:
        """Notes what to mask, and returns the end of the script or of its closing bracket."""
        waiting: list[re.Match[str]] = []
        open_brackets = 0
        open_cases = 0
        while token := _IN_SCRIPT.search(self.source, position):
            position = token.end()
            if token["comment"] or self._is_between_words(token):
                self._masks.append((token.start(), position, " "))
            elif end := self._end_of_word_part(token):
                self._masks.append((token.start(), end, "_"))
                position = end
            elif token["heredoc"]:
                self._masks.append((token.start() + 1, position, "_"))
                waiting.append(token)
            elif token[0] == "\n" and waiting:
                for operator in waiting:
                    position = self._read_here_document(operator, position) + 1
                waiting = []
            elif token[0] in ("case", "esac"):
                open_cases += 1 if token[0] == "case" else -1
            elif token[0] == ")" and not open_brackets:
                if is_nested and open_cases <= 0:
                    return position
            elif token[0] != "<<<":
                open_brackets += token[0].count("(") - token[0].count(")")
        if is_nested:
            raise UnclosedError
        return len(self.source)

    def word(self, start: int, end: int) -> Word:
        return Word(self.source[start:end], start, end)

    def tokens(self, start: int, end: int) -> list[re.Match[str]]:
        """Returns the words and redirections between two positions."""
        return list(_TOKEN.finditer(self.text, start, end))


def split_words(source: str) -> list[Word]:
    """Returns the words of an array or a test, as they are written."""
    skeleton = Skeleton.of(source)
    return [skeleton.word(*word.span()) for word in re.finditer(r"\S+", skeleton.text)]
