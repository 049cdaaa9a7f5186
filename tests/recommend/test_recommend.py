import json
import shlex

import pytest

from genesis_lab.cli import recommend
from genesis_lab.errors import InputError
from genesis_lab.recommend import advice, evidence, records
from genesis_lab.recommend.candidates import all_candidates
from genesis_lab.server import options, synthetic
from genesis_lab.sizing.fit import LIKELY
from genesis_lab.studies import registry
from genesis_lab.workloads.purposes import PURPOSES
from scripts import choice_records, recorded, starting_points
from tests.cli.test_commands import cli
from tests.recommend.cases import DFLASH2, QWEN_27B, request
from tests.sizing.configs import DENSE, EXPERTS, HYBRID, SLIDING


def test_the_packaged_records_are_those_of_the_data():
    assert json.loads(records.PACKAGED.read_text()) == choice_records.content(), "`make figures`"


def test_the_27b_keeps_mtp_for_chat_on_a_3090(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(QWEN_27B))
    arguments = tmp_path, "--weight-bits", 4, "--card", 3090, "--purpose", "chat"
    found = json.loads(cli("recommend", *arguments, "--json").stdout)
    assert found["engine"]["speculative_config"] == {"method": "mtp", "num_speculative_tokens": 3}
    assert found["engine"]["kv_cache_dtype"] in ("auto", "int8_per_token_head")
    card = found["gpus"], found["card_gb"], found["card_name"], found["compute_capability"]
    assert card == (1, 24, "RTX 3090", "8.6")
    assert found["reasons"].keys() == found["engine"].keys()
    (chosen,) = (row for row in found["candidates"] if row["chosen"])
    assert chosen["kv_cache_dtype"] == found["engine"]["kv_cache_dtype"]
    assert cli("recommend", *arguments).stdout.endswith(f"genesis-lab optimize {tmp_path}\n")


def test_the_recorded_full_context_is_cited_and_patches_come_with_their_evidence():
    found = advice.recommend(request(HYBRID))
    (note,) = (note for note in found["notes"] if "cliff-27b-recommended" in note)
    assert "262,000-token prompt" in note and "dummy" in note and "turboquant_3bit_nc" in note
    findings = {patch["id"]: patch["evidence"] for patch in found["patches"]}
    assert all(findings[patch] for patch in ("P40", "P67", "P38", "GL1", "PN59", "PN12"))
    (measured,) = filter(evidence.is_measured, all_candidates(request(HYBRID)))
    run_engine = recorded.cliff("cliff-27b-recommended").experiment.engine
    assert run_engine.items() <= (measured.engine | {"max_model_len": 262_144}).items()


@pytest.mark.parametrize(
    "other",
    [
        request(HYBRID, "2x24"),
        request(HYBRID, "32"),
        request(HYBRID, purpose="agent"),
        request(HYBRID, bits=4),
        request(HYBRID | {"intermediate_size": 16384}),
        request(HYBRID | {"vision_config": QWEN_27B["vision_config"]}, images=True),
    ],
)
def test_nothing_else_counts_as_measured(other):
    assert not any(map(evidence.is_measured, all_candidates(other)))
    assert advice.recommend(other)["basis"] == "predicted"


@pytest.mark.parametrize("purpose", PURPOSES, ids=lambda purpose: purpose.name)
@pytest.mark.parametrize(("config", "card"), [(HYBRID, "20"), (EXPERTS, "2x20"), (SLIDING, "3")])
def test_fit_finds_no_fatal_prompt_in_the_printed_line(config, card, purpose):
    asked = request(config, card, purpose.name, 4)
    found = advice.recommend(asked)
    engine = options.parse_flags(shlex.split(found["command"])[4:])
    assert engine.pop("host") == "127.0.0.1" and options.validate(engine) == found["engine"]
    length = engine["max_model_len"]
    assert asked.fit(engine).longest_prompt(LIKELY, length) == length <= asked.tokens


def test_it_says_plainly_what_does_not_fit():
    found = advice.recommend(request(EXPERTS))
    assert not found["fits"] and found["command"] is None
    assert "does not fit on 1 x 24 GB" in found["verdict"] and "--weight-bits" in found["verdict"]
    assert "--weight-bits" not in advice.recommend(request(EXPERTS, "8"))["verdict"]
    small_cards = (request(EXPERTS, str(gb), bits=4) for gb in range(20, 28))
    verdicts = [advice.recommend(asked)["verdict"] for asked in small_cards]
    assert any("barely fits, if at all" in verdict for verdict in verdicts)


def test_a_name_stays_text_and_no_file_is_replaced(tmp_path, capsys):
    model, out = tmp_path / "it's $(date) `a`; [b] #c: d", tmp_path / "mine.yaml"
    model.mkdir()
    (model / "config.json").write_text(json.dumps(DENSE), "utf-16")
    arguments = str(model / "config.json"), "2 \u00d7 20 GB", "Long Context", None, out, False
    recommend.recommend(*arguments)
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "vllm serve" in line)
    assert shlex.split(line)[:4] == ["GENESIS_PATCHES=recommended", "vllm", "serve", str(model)]
    server = registry.load_experiment(out).servers["recommended"]
    assert (server.model, server.gpu_count) == (str(model), 2)
    out.write_text("mine")
    with pytest.raises(InputError, match="File exists"):
        recommend.recommend(*arguments)
    assert out.read_text() == "mine"


@pytest.mark.parametrize(
    ("config", "card", "purpose", "cause"),
    [
        (DENSE, "RTX 3090 Tii", "chat", "nearest match is 'RTX 3090 Ti'"),
        (DENSE, "24", "agents", "nearest match is 'agent'"),
        (DENSE, "3x24", "chat", "does not divide among 3 cards"),
        ({}, "24", "chat", "has no num_hidden_layers"),
    ],
)
def test_bad_input(config, card, purpose, cause):
    with pytest.raises(InputError, match=cause):
        advice.recommend(request(config, card, purpose))


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"images": True}, "needs a vision tower, and model has none"),
        ({"drafter": DENSE}, "takes a DFlash checkpoint"),
        ({"drafter": DFLASH2 | {"dflash_config": {"block_size": "8"}}}, "no block_size"),
        ({"drafter": DFLASH2 | {"hidden_size": 2048}}, "another model: its hidden_size is 2048"),
        ({"drafter": DFLASH2 | {"num_hidden_layers": None}}, "with the drafter drafter cannot"),
    ],
)
def test_a_bad_drafter_or_a_missing_tower(keywords, cause):
    with pytest.raises(InputError, match=cause):
        advice.recommend(request(HYBRID, **keywords))


def test_a_named_drafter_reaches_the_experiment(tmp_path):
    out = tmp_path / "mine.yaml"
    arguments = "--card", "2x3090", "--drafter", synthetic.DFLASH2_27B, "--out", out
    assert cli("recommend", synthetic.SHAPE_27B, *arguments).returncode == 0
    assert registry.load_experiment(out).servers["recommended"].drafter == synthetic.DFLASH2_27B


def test_the_shipped_experiments_load_by_name_and_say_what_they_rest_on():
    for name, found in starting_points.points():
        experiment = registry.load_experiment(name)
        assert experiment.engine == found["engine"] and found["basis"] in experiment.title
