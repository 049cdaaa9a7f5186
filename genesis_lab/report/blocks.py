"""Words and tables as a notebook shows them. Users' text is escaped in every one."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True, repr=False)
class Block:
    """Plain text for a terminal and for nbval, and HTML for a browser."""

    text: str
    markup: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return f'<div class="tex2jax_ignore mathjax_ignore">{_no_mathematics(self.markup)}</div>'

    def __add__(self, other: "Block") -> "Block":
        return Block(f"{self.text}\n{other.text}", self.markup + other.markup)


def _no_mathematics(markup: str) -> str:
    # MathJax pairs dollar signs only within one run of text.
    return markup.replace("$", "<span>$</span>")


def paragraph(text: str, tag: str = "p") -> Block:
    return Block(text, f"<{tag}>{html.escape(text)}</{tag}>")


def hint(text: str) -> Block:
    """For our own words, in which `backticks` mark a name. In a user's text they mark nothing."""
    return Block(text, re.sub("`(.+?)`", r"<code>\1</code>", paragraph(text).markup))


def table(frame: pd.DataFrame, if_empty: str = "") -> Block:
    if frame.empty:
        return hint(if_empty)
    with pd.option_context("display.max_colwidth", None):
        return Block(frame.to_string(index=False), frame.to_html(index=False, border=0))


def format_numbers(column: pd.Series, form: str) -> pd.Series:
    return column.map(lambda value: "-" if pd.isna(value) else format(value, form))


def answer(headline: str, lines: Sequence[str]) -> Block:
    items = "".join(paragraph(line, "li").markup for line in lines)
    details = Block("\n".join(f"- {line}" for line in lines), f"<ul>{items}</ul>")
    return paragraph(f"{headline}.", "strong") + details
