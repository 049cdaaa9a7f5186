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
        TABLE.replace("\n", "\n,,tok/s\n", 1) + TABLE.splitlines()[0] + "\n,,tok/s\n",
        "".join(f",{row}\n" for row in f"My results,,\n{TABLE}".splitlines()),
        TABLE.replace("75.5", "\uff17\uff15\uff0e\uff15"),
    ],
    ids=[
        "semicolons",
        "tabs",
        "case",
        "title",
        "empty rows",
        "markdown",
        "total",
        "units",
        "column B",
        "full width",
    ],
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


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        (",,Decode,,TTFT,\narm,boot,mean,sd,mean,sd", "decode_mean decode_sd ttft_mean ttft_sd"),
        ("arm,boot,Decode,,TTFT,Cache\n,,prose,code,,", "decode_prose decode_code ttft cache"),
        ("arm,boot,Decode,,,\n,,a,b,c,d", "decode_a decode_b decode_c decode_d"),
        ("My results,,,,,\narm,boot,a,b,c,d", "a b c d"),
        ("Results,Monday,,,,\narm,boot,a,b,c,d", "a b c d"),
    ],
)
def test_a_header_of_two_rows(tmp_path, header, columns):
    report = inspect_content(tmp_path, f"{header}\nstock,1,2,3,4,5\nP67,1,6,7,8,9\n", "a.csv")
    assert report["columns"] == ["arm", "boot", *columns.split()]
    assert [list(row.values())[2:] for row in report["rows"]] == [[2, 3, 4, 5], [6, 7, 8, 9]]


def test_a_first_row_without_numbers_is_data_or_is_named(tmp_path):
    table = "arm,prose,code\n{},OOM,OOM\nP67,1,2\nP77,3,4\n"
    labelled = inspect_content(tmp_path, table.format("stock"), "a.csv")
    assert labelled["rows"][0] == {"arm": "stock", "prose": "OOM", "code": "OOM"}
    unlabelled = inspect_content(tmp_path, table.format(""), "a.csv")
    assert "Line 2 is read as part of the header" in findings_text(unlabelled)


def test_formulas_stay_text_and_doubtful_cells_are_named(tmp_path):
    report = inspect_content(tmp_path, "arm,speed\n=1+1,1\nStock,2\nstock,#REF!\n", "a.csv")
    assert report["rows"][0] == {"arm": "=1+1", "speed": 1}
    assert "on line 4" in findings_text(report)
    assert "'Stock' and 'stock'" in findings_text(report)
