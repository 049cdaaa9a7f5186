"""Decides the white space of the content, around the calls that are taken out of it."""

_BLANK_LINES = ("\n\n", "\r\n\r\n")


class WhitespaceBuffer:
    """Holds white space back until words follow, so that a reply of calls alone has no content."""

    def __init__(self) -> None:
        self._held: list[str] = []
        self._before_calls: str | None = None

    def add(self, text: str) -> str:
        """Takes more content, and returns the part of it that can be sent."""
        rest = text.lstrip()
        self._held.append(text.removesuffix(rest))
        if not (words := rest.rstrip()):
            return ""
        gap = self._take_gap()
        self._held.append(rest.removeprefix(words))
        return gap + words

    def note_call(self) -> None:
        """Records that a call starts here. White space between one call and the next is markup."""
        if self._before_calls is None:
            self._before_calls = "".join(self._held)
        self._held.clear()

    def finish(self) -> str:
        """Returns the white space that is still held at the end of the reply."""
        return self._take_gap()

    def _take_gap(self) -> str:
        before, after = self._before_calls or "", "".join(self._held)
        self._before_calls = None
        self._held.clear()
        # The template's blank line before a call is markup too, if a line break is left without it.
        if before in _BLANK_LINES and "\n" in after:
            return after
        return before + after
