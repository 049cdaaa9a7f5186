"""The text, the boots and the report. test_live_workloads.py checks the scores themselves."""

import pytest

from genesis_lab.errors import InputError
from genesis_lab.runs import executor
from genesis_lab.runs.checks import perplexity_jobs as study
from genesis_lab.runs.checks import references
from genesis_lab.runs.checks.trials import PERPLEXITY
from genesis_lab.stats.distance import FAST_PRESET_NATS
from genesis_lab.studies.ablation import decisions
from genesis_lab.studies.ablation import perplexity as analysis
from genesis_lab.studies.ablation.experiment import AblationExperiment
from genesis_lab.studies.ablation.report import findings, forest, page, quality_plot
from genesis_lab.studies.ablation.search import SEARCH
from genesis_lab.workloads import perplexity
from genesis_lab.workloads.prompts import Workload
from tests.made_up import TURBOQUANT, made_up_run

TEXT = "Zoë measured it twice.\n" * 20
ARMS = {"stock": {}, "k8v4": {"engine": {"kv_cache_dtype": "turboquant_k8v4"}}}


class OneTokenAByte:
    def tokenize(self, text, special_tokens=False):
        return [0] * special_tokens + list(text.encode())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_text_reads_alike_however_it_was_saved(tmp_path, encoding, line_end):
    (tmp_path / "text").write_bytes(TEXT.replace("\n", line_end).encode(encoding))
    assert perplexity.read(str(tmp_path / "text")) == TEXT


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(TEXT.encode("cp1252"), "Save it as UTF-8", id="cp1252"),
        pytest.param(b"", "too few to score", id="empty"),
        pytest.param(b"abcd" + bytes(400), "not text", id="binary"),
        pytest.param(None, "cannot be read", id="missing"),
    ],
)
def test_a_file_that_cannot_be_scored_is_refused_before_any_boot(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "text").write_bytes(content)
    workload = {"kind": "perplexity", "file": str(tmp_path / "text")}
    with pytest.raises(InputError, match=f"text: .*{cause}"):
        AblationExperiment.from_keys({"workloads": [workload]}).input_digests()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"streams": 2}, "takes no streams"),
        ({"prompt_tokens": 10}, "64 prompt_tokens or more"),
        ({"prompt_tokens": 512}, "needs 513 tokens"),
    ],
)
def test_keys_that_make_no_sense_are_refused(keys, cause):
    given = {"engine": {"max_model_len": 512}, "workloads": [{"kind": "perplexity"} | keys]}
    with pytest.raises(InputError, match=cause):
        AblationExperiment.from_keys(given)


def test_passages_follow_each_other_and_each_starts_with_the_models_first_token(tmp_path):
    (tmp_path / "text").write_text(TEXT)
    workload = Workload(kind="perplexity", file=str(tmp_path / "text"), requests=9)
    passages = perplexity.passages(OneTokenAByte(), workload, 201)
    assert [(passage[0], len(passage)) for passage in passages] == [(0, 201), (0, 201), (0, 81)]
    assert b"".join(bytes(passage[1:]) for passage in passages).decode() == TEXT


def test_texts_go_in_small_steps_and_in_decodes_own_beside_a_lossy_patch():
    keys = {"engine": TURBOQUANT, "workloads": ["perplexity"]}
    exact, lossy = (
        {
            job.arm: job.server
            for job in study.jobs(AblationExperiment.from_keys(keys | {"patches": patch}), [])
        }
        for patch in ("P67", "P67c")
    )
    assert list(exact) == ["stock", "P67", references.UNCOMPRESSED]
    assert exact["P67"].engine["max_num_scheduled_tokens"] == 32 and not exact["P67"].speculation
    assert lossy["P67c"].engine["max_num_scheduled_tokens"] == 4 and lossy["P67c"].speculation


def scoring_steps(run):
    timed = [trial for trial in run.trials if trial not in PERPLEXITY.all_in(run.trials)]
    jobs = study.jobs(run.experiment, timed)
    return {job.server.engine.get("max_num_scheduled_tokens") for job in jobs}


def test_int8_prefill_is_scored_in_long_steps():
    run = made_up_run({"patches": "fast", "workloads": ["perplexity"]})
    assert scoring_steps(run) == {None}
    assert analysis.may_cost(run, "fast")


@pytest.mark.parametrize("was_installed", [True, False])
def test_fast_is_an_exact_arm_where_its_lossy_patch_does_not_apply(was_installed):
    keys = {"patches": "fast", "workloads": ["perplexity"]}
    run = made_up_run(keys)
    for trial in run.trials:
        for receipt in trial.result.get("receipts", ()):
            if was_installed:
                receipt["checks"] = {"GL7": {"applies": False, "reason": "no INT4"}}
            else:
                receipt["engaged"] = {}
    assert scoring_steps(run) == {32}
    assert not analysis.may_cost(run, "fast")
    limits = (
        decisions.output_checks(r)["fast"].overall.distance.limit for r in (run, made_up_run(keys))
    )
    assert next(limits) == pytest.approx(next(limits) - FAST_PRESET_NATS)


def test_the_cost_stands_beside_the_speed():
    run = made_up_run({"arms": ARMS, "workloads": ["perplexity"]}, speeds={"k8v4": 20})
    assert [trial.arm for trial in PERPLEXITY.all_in(run.trials)] == ["stock", "k8v4"]
    assert findings.headline(run).endswith("with perplexity +10.5%")
    assert (
        "faster. Its perplexity is 8.17: +10.5% (+7.8% to +13.3%)"
        in findings.arm_paragraphs(run)["k8v4"]
    )
    assert "+10.5%" in repr(page.speed(run)) and "+7.8%" in repr(page.output(run))
    words = [text.get_text() for axes in forest.draw(run).axes for text in axes.texts]
    assert sum(text.endswith("perplexity +10.5%") for text in words) == 2
    assert quality_plot.points(run)["lossy"].to_dict() == {"k8v4": True, "stock": False}


def test_a_cost_that_was_not_measured_is_not_passed_over():
    said = findings.arm_paragraphs(made_up_run({"arms": ARMS}))
    assert "not measured: add a `perplexity` workload" in said["k8v4"]
    assert "perplexity" not in said["stock"]


def test_a_lossy_patch_that_left_the_text_alone_is_not_called_free():
    run = made_up_run({"patches": "P82", "workloads": ["perplexity"]}, idle=["P82"])
    assert analysis.costs(run)["arm"].tolist() == ["stock"]
    assert "P82 did not act on the scored text" in findings.arm_paragraphs(run)["P82"]


@pytest.mark.boot
@pytest.mark.slow
def test_a_served_text_goes_through_the_cache_in_the_steps_of_decoding(tmp_path):
    keys = {
        "model": "synthetic:tiny-dense",
        "device": "cpu",
        "engine": TURBOQUANT | {"max_model_len": 128, "dtype": "float16"},
        "arms": {"sparse": {"patches": "P67c"}, "dense": {"patches": "P67"}},
        "rounds": 1,
        "workloads": [
            {"kind": "length", "prompt_tokens": 16, "requests": 1, "output_tokens": 8},
            {"kind": "perplexity", "prompt_tokens": 64, "requests": 1},
        ],
    }
    run = executor.execute(SEARCH, AblationExperiment.from_keys(keys), tmp_path)
    assert [trial.cause for trial in run.trials] == [None] * 7
    assert "Output passed: its distance" in findings.arm_paragraphs(run)["sparse"]
    # The text is far shorter than the contexts at which values are skipped.
    assert analysis.why_unmeasured(run, "sparse") == "P67c did not act on the scored text"
    # Sixteen steps of a token and three drafts, in four compressed layers.
    assert run.trials[-2].result["engaged"] == {"P67": 16 * 4}
    (cost,) = analysis.costs(run).itertuples()
    assert cost.tokens == 63 and 0 < abs(cost.increase) < 0.05
