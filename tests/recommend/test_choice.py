import pytest

from genesis_lab.recommend import advice, records
from genesis_lab.recommend.caches import FP8, INT8, TURBOQUANT_DTYPES
from genesis_lab.sizing.cards import Card, Cards
from tests.recommend.cases import DFLASH2, GEMMA, QWEN_27B, QWEN_35B, request
from tests.sizing.configs import DENSE, HYBRID, SLIDING

K8V4, FOUR_BITS, THREE_BITS = TURBOQUANT_DTYPES
HOPPER = Cards(1, Card(80, (9, 0), "H100"))
TURING = Cards(2, Card(22, (7, 5), "RTX 2080 Ti"))
FP4_WEIGHTS = {"weights": {"num_bits": 4, "type": "float", "group_size": 16}}
NVFP4 = {"quant_method": "modelopt", "config_groups": {"group_0": FP4_WEIGHTS}}


def advise(*arguments, **keywords):
    return advice.recommend(request(*arguments, **keywords))


def chosen(found):
    (row,) = (row for row in found["candidates"] if row["chosen"])
    return row["kv_cache_dtype"], row["drafter"]


def caches(found, drafter=None):
    return [row["kv_cache_dtype"] for row in found["candidates"] if row["drafter"] == drafter]


def patch_ids(found):
    return {patch["id"] for patch in found["patches"]}


def notes(found):
    return " ".join(found["notes"])


@pytest.fixture(scope="module")
def shrinking_card():
    """The 27B's advice for its full context on ever smaller cards, as long as it fits."""
    advices = (advise(HYBRID, f"{half_gb / 2:g}") for half_gb in range(80, 34, -1))
    return [found for found in advices if found["fits"]]


def test_precision_is_given_up_before_mtp_but_three_bits_come_last(shrinking_card):
    whole = [found for found in shrinking_card if found["engine"]["max_model_len"] == 262_144]
    choices = list(dict.fromkeys(map(chosen, whole)))
    assert choices[:2] == [("auto", "mtp"), (INT8, "mtp")]
    assert choices.index((K8V4, "mtp")) < choices.index((FOUR_BITS, "mtp"))
    assert choices[-1][0] == THREE_BITS
    for found in whole:
        if chosen(found)[0] == THREE_BITS:
            better = [row for row in found["candidates"] if row["kv_cache_dtype"] != THREE_BITS]
            assert all(row["tokens"] < 262_144 for row in better)
            assert "high price" in found["reasons"]["kv_cache_dtype"]


def test_a_context_that_falls_short_anyway_is_not_bought_with_three_bits(shrinking_card):
    found = next(found for found in shrinking_card if "short of the 262,144" in found["verdict"])
    assert chosen(found) == (FOUR_BITS, None) and "MTP is left out" in notes(found)


def test_too_few_requests_are_named_in_the_verdict():
    found = advise(HYBRID, "3090", "throughput")
    served = found["engine"]["max_num_seqs"]
    assert found["engine"]["max_model_len"] == 8192
    assert f"serves {served} of the 32 concurrent requests" in found["verdict"]


def test_the_choice_follows_the_recorded_speed(monkeypatch):
    assert chosen(advise(HYBRID, "80")) == ("auto", "mtp")
    steps = records.step_times()
    steps["mtp"] = steps["mtp"]._replace(step_ms=10 * steps[None].step_ms)
    monkeypatch.setattr(records, "step_times", lambda: steps)
    assert chosen(advise(HYBRID, "80")) == ("auto", None)


def test_the_choice_follows_the_recorded_quality(monkeypatch):
    assert chosen(advise(HYBRID, "5090")) == (INT8, "mtp")
    costs = records.cache_costs()
    costs[INT8] = costs[INT8]._replace(increase=0.03, low=0.02, high=0.04)
    monkeypatch.setattr(records, "cache_costs", lambda: costs)
    assert chosen(advise(HYBRID, "5090")) == (FP8, "mtp")


def test_a_reason_names_its_record_and_what_was_not_real_or_says_that_there_is_none():
    reasons = advise(HYBRID, "5090")["reasons"]
    for words in ("SmolLM2", "attention-output", "attention-speed", "dummy", "synthetic", "H100"):
        assert words in reasons["kv_cache_dtype"]
    for words in ("context-step", "dummy", "synthetic", "H100"):
        assert words in reasons["speculative_config"]
    assert "your model's shape" not in reasons["speculative_config"]
    assert "No record times this model's shape" in advise(DENSE)["reasons"]["kv_cache_dtype"]


def test_the_35b_drafts_with_mtp_and_without_gl8():
    found = advise(QWEN_35B, "2x3090", "chat")
    assert chosen(found) == ("auto", "mtp")
    assert "No record times your model's shape" in found["reasons"]["speculative_config"]
    assert "GL8" not in patch_ids(found) and "GL8" in patch_ids(advise(HYBRID, "2x3090"))


def test_a_named_drafter_is_sized_and_taken_if_it_has_room():
    found = advise(HYBRID, "2x3090", "agent", drafter=DFLASH2)
    speculation = {"method": "dflash", "model": "drafter", "num_speculative_tokens": 7}
    assert found["engine"]["speculative_config"] == speculation
    assert "To beat this model's MTP" in found["reasons"]["speculative_config"]
    heavy = advise(HYBRID, "3090", "chat", drafter=DFLASH2 | {"intermediate_size": 2**18})
    assert chosen(heavy)[1] == "mtp" and "Your drafter is left out" in notes(heavy)


def test_images_keep_the_tower_and_count_its_weights():
    text, images = (advise(QWEN_27B, "3090", "chat", 4, images=flag) for flag in (False, True))
    assert text["engine"]["language_model_only"] and "language_model_only" not in images["engine"]
    huge_tower = QWEN_27B | {"vision_config": QWEN_27B["vision_config"] | {"depth": 8000}}
    assert "Without --images" in advise(huge_tower, "3090", bits=4, images=True)["verdict"]


def test_gemma_leaves_the_step_to_vllm_when_it_must_hold_an_image():
    gemma = GEMMA | {"vision_config": QWEN_27B["vision_config"]}
    assert advise(gemma, "2x3090")["engine"]["max_num_batched_tokens"] == 1024
    assert "max_num_batched_tokens" not in advise(gemma, "2x3090", images=True)["engine"]


def test_the_card_decides_the_caches():
    assert caches(advise(GEMMA, "3090")) == ["auto", INT8, FP8, *TURBOQUANT_DTYPES]
    assert caches(advise(SLIDING, "3090")) == ["auto", INT8, FP8]
    assert caches(advise(GEMMA, HOPPER)) == ["auto", FP8]
    assert caches(advise(HYBRID, HOPPER, drafter=DFLASH2), "dflash") == ["auto", FP8]
    assert caches(advise(HYBRID, TURING)) == ["auto"]
    small_heads = DENSE | {"head_dim": 32}
    assert caches(advise(small_heads, "3090")) == ["auto", INT8]
    assert caches(advise(small_heads, "4090")) == ["auto", FP8]


def test_the_card_and_the_settings_decide_the_patches(shrinking_card):
    roomy = advise(HYBRID, "80")
    assert {"GL3", "GL5", "P61c"} <= patch_ids(roomy) and not {"P40", "GL2"} & patch_ids(roomy)
    assert "P61c" not in patch_ids(advise(DENSE))
    gb = next(found["card_gb"] for found in shrinking_card if chosen(found)[0] == K8V4)
    ampere, ada = (patch_ids(advise(HYBRID, f"{name} {gb:g}GB")) for name in ("3090", "4090"))
    assert "P67" in ada and ampere - ada == {"GL2"}
    assert patch_ids(roomy) - patch_ids(advise(HYBRID, HOPPER)) == {"GL3"}
    assert not {"GL3", "GL4", "GL5", "GL6"} & patch_ids(advise(HYBRID, TURING))


@pytest.mark.parametrize(
    ("scheme", "card", "goes_through_marlin"),
    [
        ({"quant_method": "fp8"}, "3090", True),
        ({"quant_method": "fp8"}, "4090", False),
        (NVFP4, "4090", True),
        (NVFP4, "5090", False),
    ],
)
def test_it_says_when_the_card_lacks_the_checkpoints_arithmetic(scheme, card, goes_through_marlin):
    found = advise(DENSE | {"quantization_config": scheme}, card)
    assert ("through Marlin" in notes(found)) == goes_through_marlin
    assert "speeds are of INT4 weights" in notes(found)


def test_a_checkpoint_that_asks_for_fp8_is_charged_for_it():
    scheme = NVFP4 | {"kv_cache_scheme": {"num_bits": 8, "type": "float"}}
    found = advise(DENSE | {"quantization_config": scheme}, "5090")
    assert caches(found) == ["auto", *TURBOQUANT_DTYPES]
    assert "makes auto mean fp8. It is lossy" in found["reasons"]["kv_cache_dtype"]
