import json

import pytest

from genesis_lab.errors import InputError
from genesis_lab.server import synthetic
from tests.user_files import BENCH, TABLE, findings_text, inspect_content

RESULT = {"model_id": "m", "num_prompts": 20, "completed": 18, "output_throughput": 99.5}


def test_bench_output_leaves_out_warm_ups_and_tells_runs_apart(tmp_path):
    summary = "=== summary [PROSE] (n=2) ===\n  wall_TPS  mean= 45,01  std= 1\n"
    report = inspect_content(tmp_path, f"First:\n{BENCH}\nAnd on Windows:\n{BENCH}{summary}")
    first, second = report["runs"]
    assert first["workloads"] == [
        {"name": "prose", "requests": 2, "failed": 0}
        | {"wall_tps": 45, "decode_tps": 47, "ttft_ms": 110, "variation": 0.1504}
    ]
    assert first["gpus"] == [{"used_mib": 1000, "total_mib": 24576}]
    assert [workload["wall_tps"] for workload in second["workloads"]] == [45.01]
    assert "varies by 15%" in findings_text(report)


def test_vllms_benchmark_with_results_appended(tmp_path):
    lines = [json.dumps(RESULT | {"p99_ttft_ms": 7, "ttfts": [1]}), json.dumps(RESULT)]
    report = inspect_content(tmp_path, "\n".join(lines))
    assert (report["kind"], report["runs"]) == ("vllm_bench", [RESULT | {"p99_ttft_ms": 7}, RESULT])
    assert "2 of its requests failed" in findings_text(report)


def test_a_model_config_gives_its_shape(tmp_path):
    report = inspect_content(tmp_path, json.dumps(synthetic.MODELS["synthetic:qwen3.6-27b"]))
    assert (report["kind"], report["layers"]) == ("model_config", {"gdn": 48, "full": 16})
    assert (report["kv_heads"], report["has_mtp"]) == (4, True)
    assert "has no num_hidden_layers" in findings_text(
        inspect_content(tmp_path, '{"model_type": "odd"}')
    )


@pytest.mark.parametrize(
    "text",
    [
        TABLE.replace(",", ";").replace(".", ",").replace("1099", "1.099"),
        TABLE.replace(",", "\t").replace("1099", "1,099"),
        TABLE.replace("1099.5", '"1,099.5"').replace("Arm,Boot", "ARM, boot"),
        f"My results,,\nRun 2, on a 3090\n\n{TABLE}",
        "sep=;\n" + TABLE.replace(",", ";").replace("\n", "\n;;\n\n"),
        "".join(
            f"| {row} |\n" for row in TABLE.replace("\n", "\n---,---,---\n", 1).splitlines()
        ).replace(",", " | "),
        TABLE + TABLE.splitlines()[0] + "\nTotal,6,1352.25\n",
    ],
    ids=["semicolons", "tabs", "case", "title", "empty rows", "markdown", "total"],
)
def test_a_table_as_people_save_it(tmp_path, text):
    report = inspect_content(tmp_path, text)
    assert report["columns"] == ["arm", "boot", "decode_tok_s"]
    assert report["rows"] == inspect_content(tmp_path, TABLE)["rows"]
    assert [row["decode_tok_s"] for row in report["rows"]] == [75.5, 76.25, 1099.5, 101]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("arm;tokens\na;1,234\n", "line 2: '1,234' in tokens could be 1234 or 1.234"),
        ("arm;tokens\na;1.234\n", "could be 1.234 or 1234"),
        ("a,b;c\nd,e;f\n", "commas and semicolons both split it"),
        ("arm,Arm\na,1\n", "two columns are named 'arm'"),
        ("arm,speed\na,1\nb,2,5\n", "line 3 has more cells"),
        ("1,2\n3,4\n", "no header"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        inspect_content(tmp_path, text, "a.csv")


def test_formulas_stay_text_and_doubtful_cells_are_named(tmp_path):
    report = inspect_content(tmp_path, "arm,speed\n=1+1,1\nStock,2\nstock,#REF!\n", "a.csv")
    assert report["rows"][0] == {"arm": "=1+1", "speed": 1}
    assert "on line 4" in findings_text(report)
    assert "'Stock' and 'stock'" in findings_text(report)
