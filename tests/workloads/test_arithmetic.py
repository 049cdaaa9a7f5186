import re

import pytest

from genesis_lab.workloads import arithmetic
from genesis_lab.workloads.prompts import Workload

OPERATIONS = {
    r"A shop has (\d+) \w+": lambda stock, number: number,
    r"It buys (\d+) more": lambda stock, number: stock + number,
    r"It sells (\d+)": lambda stock, number: stock - number,
    r"It sells half of its stock": lambda stock: stock / 2,
    r"Its stock doubles": lambda stock: stock * 2,
    r"Its stock triples": lambda stock: stock * 3,
}


def stocks_as_read(text):
    """Works a question out from its words alone."""
    stock = 0
    for sentence in text.partition(". How many")[0].split(". "):
        ((match, operation),) = (
            (match, operation)
            for pattern, operation in OPERATIONS.items()
            if (match := re.fullmatch(pattern, sentence))
        )
        stock = operation(stock, *map(int, match.groups()))
        yield stock


def test_every_answer_follows_from_its_question():
    for request in range(-5, 500):
        question = arithmetic.question(1, request)
        stocks = list(stocks_as_read(question.text))
        assert stocks[-1] == question.answer
        assert all(stock == int(stock) and stock > 1 for stock in stocks)
        assert len(stocks) == 1 + arithmetic.STEPS[request % len(arithmetic.STEPS)]


def test_a_round_has_its_own_questions_and_always_the_same():
    assert arithmetic.question(1, 4) == arithmetic.question(1, 4)
    assert len({arithmetic.question(round_, 4).text for round_ in range(1, 21)}) == 20


@pytest.mark.parametrize(
    ("reply", "number"),
    [
        ("Answer: 42<|im_end|>", 42),
        ("**Answer:** 1,234 apples, after 3 steps.", 1234),
        ("**Final answer**: $\\boxed{42}$", 42),
        ("Answer: 7. No, wait.\nAnswer: [9]", 9),
        ("Answer: [12/2 = 6]", 6),
        ("Answer: [6 + 4]", None),
        ("**Answer:**\n\n42", 42),
        ("Answer: -3", -3),
        ("Answer: 42.5", 42.5),
        ("So it has 50-8", 8),
        ("That makes 12 + 30 = 42.", 42),
        ("<think>Answer: 7</think>\n\nIt has 9.", 9),
        ("<think>Answer: 7</think>\n\nI cannot tell.", None),
        ("<|channel>thought\n7<channel|>I cannot tell.", None),
        ("", None),
    ],
)
def test_the_number_that_a_reply_gives(reply, number):
    assert arithmetic.final_number(reply) == number


def test_it_alone_stops_at_the_end_of_its_answer():
    assert Workload(kind="arithmetic").sampling(1, 0) == {"ignore_eos": False}
    assert Workload(kind="prose").sampling(1, 0) == {}
