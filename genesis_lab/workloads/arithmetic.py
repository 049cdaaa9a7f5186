"""The `arithmetic` workload: generated word problems, each with one right number."""

import random
import re
from dataclasses import dataclass

# Questions take these numbers of steps in turn, so that some need thought and some do not.
STEPS = (1, 2, 4, 8, 16)
# Above this the stock is not multiplied, so a long question is hard by its length alone.
MAX_MULTIPLIED_STOCK = 200
GOODS = ("apples", "bolts", "candles", "jars", "lamps", "mugs", "pens", "plates", "ropes", "tiles")
INSTRUCTION = 'Work it out, and end with "Answer:" and the number.'
# Qwen's and Gemma's.
THINKING_ENDS = ("</think>", "<channel|>")
_NUMBER = r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?"
_STATED_ANSWER = re.compile(r"answer\W*:\s*(.*)", re.IGNORECASE)
_UNFINISHED_SUM = re.compile(r"\D*[\d,.]+\s*[-+*/]\s*\d")


@dataclass(frozen=True)
class Question:
    text: str
    answer: int


def _step(rng: random.Random, stock: int) -> tuple[str, int]:
    """Returns a sentence that changes the stock, and the stock after it."""
    bought = rng.randint(2, stock + 5)
    steps = [(f"It buys {bought} more.", stock + bought)]
    if stock > 3:
        sold = rng.randint(2, stock - 2)
        steps.append((f"It sells {sold}.", stock - sold))
    if stock > 3 and stock % 2 == 0:
        steps.append(("It sells half of its stock.", stock // 2))
    if stock <= MAX_MULTIPLIED_STOCK:
        steps.append(
            rng.choice([("Its stock doubles.", 2 * stock), ("Its stock triples.", 3 * stock)])
        )
    return rng.choice(steps)


def question(round_: int, request: int) -> Question:
    """Each round has new questions, so more rounds narrow a score's interval."""
    rng = random.Random(f"arithmetic/{round_}/{request}")
    goods = rng.choice(GOODS)
    stock = rng.randint(3, 20)
    sentences = [f"A shop has {stock} {goods}."]
    for _ in range(STEPS[request % len(STEPS)]):
        sentence, stock = _step(rng, stock)
        sentences.append(sentence)
    sentences += [f"How many {goods} does it have now?", INSTRUCTION]
    return Question(" ".join(sentences), stock)


def final_number(reply: str) -> float | None:
    """Returns the number after the last "Answer:", or else the last one. Thinking is left out."""
    for marker in THINKING_ENDS:
        reply = reply.rpartition(marker)[2]
    numbers = re.findall(_NUMBER, reply)[-1:]
    if stated := _STATED_ANSWER.findall(reply):
        result = stated[-1].rpartition("=")[2]
        if _UNFINISHED_SUM.match(result):
            return None
        numbers = re.findall(_NUMBER, result) or numbers
    return float(numbers[0].replace(",", "")) if numbers else None
