"""What INT8 prefill does to the first token, from the records of `first_token.py`."""

from matplotlib.figure import Figure

from genesis_lab.report import style
from scripts import recorded
from scripts.doc_numbers.int8_prefill import SHORT_PROMPTS, short_prompt_speedups

LOOKS = {"27B": (style.BLUE, "o"), "Gemma": (style.GREEN, "s"), "35B": (style.VERMILION, "^")}


@style.styled
def draw() -> Figure:
    seconds = recorded.first_token_seconds()
    _, record = recorded.benchmark("first-token")
    figure = style.new_figure(4.6)
    ax = figure.add_subplot(
        xscale="log",
        xlabel="Prompt (tokens)",
        ylabel="TTFT under recommended / under fast",
    )
    at_longest = []
    for shape, (colour, marker) in LOOKS.items():
        ratios = short_prompt_speedups(seconds, shape)
        ax.plot(SHORT_PROMPTS, ratios, color=colour, marker=marker, label=shape)
        at_longest.append(ratios[-1])
    ax.axhline(1, color=style.INK, linewidth=0.8)
    ax.set_xticks(SHORT_PROMPTS, [f"{length:,}" for length in SHORT_PROMPTS])
    ax.minorticks_off()
    ax.legend(frameon=False)
    finding = (
        f"At {SHORT_PROMPTS[-1]:,} tokens, INT8 prefill brings the first token "
        f"{min(at_longest):.2f} to {max(at_longest):.2f} times as soon"
    )
    method = (
        "Above 1 is faster. Medians of one boot per arm, so there are no intervals. Random INT4 "
        f"weights and the kernels that an RTX 3090 picks, {record['where']}"
    )
    return style.add_title_and_footer(figure, finding, method)
