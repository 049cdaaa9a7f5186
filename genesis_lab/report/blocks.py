"""Words and tables as a notebook shows them. Users' text is escaped in every one."""

import html
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

# The HTML report finds these by their class.
EMPTY_CLASS, ORIGIN_CLASS = "genesis-lab-empty", "genesis-lab-origin"


@dataclass(frozen=True, repr=False)
class Block:
    """Plain text for a terminal and for nbval, and HTML for a browser."""

    text: str
    markup: str
    # It says only that there is nothing to show, so the HTML report leaves its section out.
    is_empty: bool = False

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        classes = "tex2jax_ignore mathjax_ignore" + (f" {EMPTY_CLASS}" if self.is_empty else "")
        return f'<div class="{classes}">{_without_mathjax(self.markup)}</div>'

    def __add__(self, other: "Block") -> "Block":
        both_empty = self.is_empty and other.is_empty
        return Block(f"{self.text}\n{other.text}", self.markup + other.markup, both_empty)


def _without_mathjax(markup: str) -> str:
    # MathJax pairs dollar signs only within one run of text.
    return markup.replace("$", "<span>$</span>")


def paragraph(text: str, tag: str = "p") -> Block:
    return Block(text, f"<{tag}>{html.escape(text)}</{tag}>")


def hint(text: str) -> Block:
    """Shows our own words, in which `backticks` mark a name. Never pass it a user's text."""
    return Block(text, re.sub("`(.+?)`", r"<code>\1</code>", paragraph(text).markup))


def nothing_to_show(why: str) -> Block:
    return replace(hint(why), is_empty=True)


def command_line(arguments: Sequence[str]) -> Block:
    """Shows flags as a shell takes them. A browser breaks the line only between them."""
    spans = (
        f'<span style="display: inline-block">{html.escape(shlex.quote(argument))}</span>'
        for argument in arguments
    )
    style = "white-space: pre-wrap; word-break: normal; overflow-wrap: anywhere"
    return Block(shlex.join(arguments), f'<pre style="{style}">{" ".join(spans)}</pre>')


def table(frame: pd.DataFrame, if_empty: str = "") -> Block:
    if frame.empty:
        return nothing_to_show(if_empty)
    with pd.option_context("display.max_colwidth", None):
        return Block(frame.to_string(index=False), frame.to_html(index=False, border=0))


def format_numbers(column: pd.Series, format_spec: str) -> pd.Series:
    """Returns the numbers as text, with a dash for each that is missing."""
    return column.map(lambda value: "-" if pd.isna(value) else format(value, format_spec))


def answer(headline: str, lines: Sequence[str]) -> Block:
    items = "".join(paragraph(line, "li").markup for line in lines)
    details = Block("\n".join(f"- {line}" for line in lines), f"<ul>{items}</ul>")
    return paragraph(f"{headline}.", "strong") + details


def with_origin(block: Block, origin: str) -> Block:
    """Adds a small line that says which run the block is from."""
    if not origin:
        return block
    style = "font-size: smaller; opacity: 0.7"
    markup = f'<p class="{ORIGIN_CLASS}" style="{style}">{html.escape(origin)}</p>'
    return block + Block(f"[{origin}]", markup, is_empty=True)
