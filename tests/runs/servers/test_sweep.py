import pytest

from genesis_lab.errors import InputError
from genesis_lab.studies import registry

DRAFTS = "speculative_config.num_speculative_tokens"
MTP = {"speculative_config": {"method": "mtp", "num_speculative_tokens": 3}}
CACHES = ["auto", "FP8", "turboquant_3bit_nc"]


def load(**keys):
    return registry.load_experiment({"engine": MTP} | keys)


def test_every_level_meets_every_other_and_the_experiments_own_is_the_baseline():
    experiment = load(sweep={DRAFTS: [2, 3, 4], "kv-cache-dtype": CACHES})
    assert len(experiment.servers) == 9
    server = experiment.servers["kv_cache_dtype=fp8, num_speculative_tokens=4"]
    assert server.speculation == {"method": "mtp", "num_speculative_tokens": 4}
    assert server.engine["kv_cache_dtype"] == "fp8"
    assert experiment.baseline_arm == "kv_cache_dtype=auto, num_speculative_tokens=3"
    assert registry.load_experiment(experiment.saved_keys()).servers == experiment.servers


def test_a_factor_may_be_written_as_engine_would_have_it():
    nested = {"engine": {"speculative_config": {"num_speculative_tokens": [2, 4]}}}
    assert load(sweep=nested).servers == load(sweep={DRAFTS: [2, 4]}).servers


def test_the_order_of_the_factors_does_not_rename_the_arms():
    sweep = {DRAFTS: [2, 4], "kv_cache_dtype": CACHES}
    assert load(sweep=sweep).servers == load(sweep=dict(reversed(sweep.items()))).servers


@pytest.mark.parametrize("factor", ["env.GENESIS_P77_PROBE_INTERVAL", "GENESIS_P77_PROBE_INTERVAL"])
def test_patches_are_tried_at_every_level_of_a_variable(factor):
    experiment = load(patches="P77", sweep={factor: [10, 20]})
    server = experiment.servers["P77, GENESIS_P77_PROBE_INTERVAL=20"]
    assert server.plan.settings["P77"]["GENESIS_P77_PROBE_INTERVAL"] == 20
    assert experiment.baseline_arm == "stock, GENESIS_P77_PROBE_INTERVAL=10"


def test_a_level_of_null_removes_the_option():
    servers = load(sweep={"speculative_config": [None, {"num_speculative_tokens": 2}]}).servers
    assert [server.speculation.get("num_speculative_tokens") for server in servers.values()] == [
        None,
        2,
    ]


def test_a_cliff_sweeps_too():
    assert len(load(study="cliff", sweep={"kv_cache_dtype": CACHES}).servers) == 3


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"sweep": {"kv_cache_dtyp": CACHES}}, "nearest match is 'kv_cache_dtype'"),
        ({"sweep": {"kv_cache_dtype": ["auto", "fp9"]}}, "unknown kv_cache_dtype 'fp9'"),
        ({"sweep": {"kv_cache_dtype": "fp8"}}, "needs a list of 2 to 64 levels"),
        ({"sweep": {"kv_cache_dtype": ["fp8", "FP8"]}}, "the level fp8 twice"),
        ({"sweep": {"patches": ["P77", "P82"]}}, "list patches under `patches`"),
        ({"sweep": {"env.HF_TOKEN": ["hf_secret1", "hf_secret2"]}}, "export it in your shell"),
        ({"sweep": {DRAFTS: [1, 2], "speculative_config": [None, {}]}}, "set the same option"),
        ({"sweep": {"seed": [*range(9)], "max_num_seqs": [*range(1, 9)]}}, "make 72 arms"),
        (
            {"sweep": {DRAFTS: [1, 2]}, "arms": {"off": {"engine": {"speculative_config": None}}}},
            "arm 'off' sets speculative_config, and `sweep` sets",
        ),
        ({"sweep": {DRAFTS: [1, 2]}, "design": "add-one", "factors": "P77"}, "takes no `design`"),
        ({"design": "factorial", "factors": {"drafts": [2, 3]}}, "use `sweep`"),
        (
            {"engine": {"max_num_batched_tokens": [2048, 4128]}},
            r"`sweep: {max_num_batched_tokens: \[2048, 4128\]}`",
        ),
    ],
)
def test_a_sweep_that_cannot_work_names_its_cause(keys, cause):
    with pytest.raises(InputError, match=cause):
        load(**keys)


def test_factors_that_set_the_same_option_are_pointed_to_a_sweep():
    factors = {
        f"depth{n}": {"engine": {"speculative_config": {"num_speculative_tokens": n}}}
        for n in (2, 4)
    }
    with pytest.raises(InputError, match=rf"'depth2' and 'depth4' .* `sweep: {{{DRAFTS}: \[2, 4\]"):
        load(design="factorial", factors=factors)
    # No arm of this design has both.
    assert len(load(design="add-one", factors=factors).servers) == 3
