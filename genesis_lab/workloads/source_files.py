"""The source files that `copy`, `edit` and `agent` work on, and the changes asked of each."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

FOLDER = Path(__file__).with_name("sources")


@dataclass(frozen=True)
class Change:
    """An instruction, and the replacement that carries it out wherever `old` occurs."""

    instruction: str
    old: str
    new: str


def _rename(old: str, new: str) -> Change:
    return Change(f"Rename `{old}` to `{new}` everywhere.", old, new)


def _set_constant(name: str, old_line: str, value: int) -> Change:
    declaration = old_line.rpartition(" ")[0]
    return Change(f"Set `{name}` to {value}.", old_line, f"{declaration} {value}")


def _delete_line(line: str) -> Change:
    return Change(f"Delete the line `{line.strip()}`.", f"{line}\n", "")


def _add_line(line: str, before: str) -> Change:
    """The new line is indented as the one that it goes before."""
    indent = before.removesuffix(before.lstrip())
    instruction = f"Add the line `{line}` before the line `{before.strip()}`."
    return Change(instruction, f"{before}\n", f"{indent}{line}\n{before}\n")


@dataclass(frozen=True)
class SourceFile:
    # Where it lies in the made-up repository.
    path: str
    language: str
    changes: tuple[Change, ...]
    # A command that fails until the changes are made, and the error that it prints.
    test_command: str
    test_error: str

    @property
    def packaged_path(self) -> Path:
        return FOLDER / f"{PurePosixPath(self.path).name}.txt"

    @property
    def text(self) -> str:
        return self.packaged_path.read_text(encoding="utf-8")

    @property
    def edited_text(self) -> str:
        text = self.text
        for change in self.changes:
            text = text.replace(change.old, change.new)
        return text

    @property
    def instructions(self) -> str:
        return "\n".join(f"- {change.instruction}" for change in self.changes)

    def fenced(self, text: str) -> str:
        return f"```{self.language}\n{text}```"


FILES = (
    SourceFile(
        "warehouse/stock.py",
        "python",
        (
            _set_constant("REORDER_DAYS", "REORDER_DAYS = 14", 21),
            _delete_line('        print("taking", count, "of", sku)'),
            _rename("running_low", "needs_reorder"),
            _add_line("assert path.is_file()", before="    warehouse = Warehouse()"),
        ),
        "pytest -q tests/test_stock.py",
        "AttributeError: 'Warehouse' object has no attribute 'needs_reorder'",
    ),
    SourceFile(
        "scanner/ring.c",
        "c",
        (
            _set_constant("RING_SIZE", "#define RING_SIZE 256", 1024),
            _rename("ring_space", "ring_free_bytes"),
            _delete_line('        fprintf(stderr, "ring is full\\n");'),
        ),
        "make -C scanner check",
        "tests/test_ring.c:31: undefined reference to 'ring_free_bytes'",
    ),
    SourceFile(
        "web/src/retry.ts",
        "typescript",
        (
            _set_constant("MAX_ATTEMPTS", "const MAX_ATTEMPTS = 3", 5),
            _add_line("currency: string;", before="  shipped: boolean;"),
            _rename("getJson", "fetchJson"),
            _delete_line('    console.log("fetching", url, attempt);'),
        ),
        "npx tsc --noEmit -p web",
        "web/src/orders.ts(2,10): error TS2305: './retry' has no exported member 'fetchJson'.",
    ),
    SourceFile(
        "gateway/limiter/limiter.go",
        "go",
        (
            _set_constant("burst", "burst     = 20", 50),
            _rename("Take", "Allow"),
            _delete_line('\t\tlog.Println("new client", client)'),
            _add_line(
                'w.Header().Set("Retry-After", "1")',
                before='\t\t\thttp.Error(w, "too many requests", http.StatusTooManyRequests)',
            ),
        ),
        "go test ./gateway/...",
        "gateway/limiter/limiter_test.go:18:9: l.Allow undefined (type *Limiter has no such field)",
    ),
)
