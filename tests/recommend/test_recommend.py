import json
import shlex

import pytest

from genesis_lab.cli import recommend
from genesis_lab.errors import InputError
from genesis_lab.recommend import advice
from genesis_lab.recommend.request import Cards, Request
from genesis_lab.server import options, synthetic
from genesis_lab.sizing.fit import LIKELY
from genesis_lab.studies import registry
from genesis_lab.workloads.purposes import PURPOSES, find_purpose
from scripts import recorded, starting_points
from tests.cli.test_commands import cli
from tests.sizing.configs import DENSE, EXPERTS, HYBRID, SLIDING, TOWER


def request(config, card="24", purpose="long-context", bits=None):
    return Request("model", config, Cards.parse(card), find_purpose(purpose), bits)


def ids(found):
    return {patch["id"] for patch in found["patches"]}


def test_the_recorded_settings_are_measured_and_come_with_their_evidence():
    found = json.loads(cli("recommend", synthetic.SHAPE_27B, "--card", "24", "--json").stdout)
    assert found["basis"] == "measured"
    assert found["engine"] == recorded.cliff("cliff-27b-recommended").experiment.engine
    assert "262,000-token prompt" in found["notes"][0] and "dummy" in found["notes"][0]
    evidence = {patch["id"]: patch["evidence"] for patch in found["patches"]}
    assert all(evidence[patch] for patch in ("P40", "P67", "P38", "GL1", "PN59", "PN12"))
    assert found["reasons"].keys() == found["engine"].keys()


@pytest.mark.parametrize(
    "other",
    [
        request(HYBRID, "2x24"),
        request(HYBRID, "32"),
        request(HYBRID, purpose="agent"),
        request(HYBRID, bits=4),
        request(HYBRID | {"intermediate_size": 16384}),
    ],
)
def test_anything_else_is_predicted(other):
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


def test_a_cache_is_lossy_only_if_it_must_be_and_patches_follow_the_settings():
    roomy, tight = (advice.recommend(request(HYBRID, card)) for card in ("80", "2x20"))
    assert roomy["engine"]["kv_cache_dtype"] == "auto" and not ids(roomy) & {"P40", "P38", "GL2"}
    assert tight["engine"]["kv_cache_dtype"] == "turboquant_k8v4" and {"P67", "GL2"} <= ids(tight)
    assert "perplexity of SmolLM2" in tight["reasons"]["kv_cache_dtype"]
    assert "perplexity" not in roomy["reasons"]["kv_cache_dtype"]
    assert "P61c" in ids(roomy) and "P61c" not in ids(advice.recommend(request(DENSE)))
    gemma = starting_points.MODELS["gemma-4-31b"][1] | {"vision_config": TOWER}
    found = advice.recommend(request(gemma, "2x20", bits=4))
    assert found["engine"]["kv_cache_dtype"] == "int8_per_token_head"
    assert found["engine"]["language_model_only"] and not ids(found) & {"GL1", "P40", "PN59"}


def test_it_says_plainly_what_does_not_fit():
    found = advice.recommend(request(EXPERTS))
    assert not found["fits"] and found["command"] is None
    assert "does not fit on 1 x 24 GB" in found["verdict"] and "--weight-bits" in found["verdict"]
    assert "--weight-bits" not in advice.recommend(request(EXPERTS, "8"))["verdict"]
    assert "barely fits, if at all" in advice.recommend(request(EXPERTS, bits=4))["verdict"]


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
        (DENSE, "RTX 3090", "chat", "Give its GB"),
        (DENSE, "3090", "chat", "Give its GB"),
        (DENSE, "0x24", "chat", "Give its GB"),
        (DENSE, "24", "agents", "nearest match is 'agent'"),
        (DENSE, "3x24", "chat", "does not divide among 3 cards"),
        ({}, "24", "chat", "has no num_hidden_layers"),
    ],
)
def test_bad_input(config, card, purpose, cause):
    with pytest.raises(InputError, match=cause):
        advice.recommend(request(config, card, purpose))


def test_the_shipped_experiments_load_by_name_and_say_what_they_rest_on():
    for name, found in starting_points.points():
        experiment = registry.load_experiment(name)
        assert experiment.engine == found["engine"] and found["basis"] in experiment.title
    measured = [name for name, found in starting_points.points() if found["basis"] == "measured"]
    assert measured == ["qwen3.6-27b-1x24"]
