"""What an export keeps of a compose file, checked with Compose's own parser and real bash."""

import re
import shutil
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from genesis_lab.cli.main import app
from genesis_lab.deployments.launches import flags
from genesis_lab.deployments.porting import exporting, importing, origin
from genesis_lab.deployments.porting.compose import round_trip
from genesis_lab.errors import InputError
from genesis_lab.studies import registry
from tests.deployments.real_bash import started_by_service
from tests.user_files import findings_text, parse_with_compose, save_file

COMPOSES = Path(__file__).parent / "composes"
STYLES = ["knobs", "folded", "anchors", "extends", "inline", "quoted"]
MTP = {"method": "mtp", "num_speculative_tokens": 3}
VALUES = {
    "engine": {
        "max_model_len": 1000,
        "kv_cache_dtype": "int8_per_token_head",
        "speculative_config": {"num_speculative_tokens": 5},
        "enable_prefix_caching": False,
    },
    "env": {"NCCL_P2P_DISABLE": "0", "OMP_NUM_THREADS": "7"},
}
ADDITIONS = {
    "patches": ["P67"],
    "engine": {"block_size": 32, "speculative_config": {"enforce_eager": True}},
    "env": {"VLLM_NOTE": "it's $HOME: # text"},
}
REMOVALS = {"engine": {"speculative_config": None, "seed": None, "max_num_seqs": None}}


def export(path, arm=None, environ=None, assumptions=()):
    """Imports the file's service `llm`, and exports this arm into it. None changes nothing."""
    environ = environ or {}
    service = "llm" if " llm:" in path.read_text() else None
    found = origin.read_origin(path, service, environ, assumptions)
    keys = yaml.safe_load(importing.experiment(found, "ablation")[0])
    keys |= {"arms": {"chosen": arm or {}}, "baseline": "chosen"}
    source = str(save_file(path.parent, "experiment.yaml", yaml.dump(keys)))
    result = exporting.export_arm(
        source, "compose", environ, into=path, service=service, assumptions=assumptions
    )
    return save_file(path.parent, "new.yml", result.text), result


def copied(folder, style):
    return Path(shutil.copy(COMPOSES / f"{style}.yml", folder))


def service_file(folder, **keys):
    service = {"image": "vllm/vllm-openai:v0.35.0"} | keys
    return save_file(folder, "compose.yml", yaml.dump({"services": {"llm": service}}))


def started_engine(path, **environ):
    arguments, variables = started_by_service(path, "llm", **environ)
    engine, findings = flags.parse_engine_args(arguments)
    assert findings == []
    return engine, variables


def comments(path):
    return set(re.findall(r"(?m)(?:^| )(# .*)", path.read_text()))


def warnings(result):
    return findings_text({"findings": [finding._asdict() for finding in result.findings]})


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("environ", [{}, {"LENGTH": "777", "DRAFTS": "0"}])
def test_no_change_gives_the_same_server_and_keeps_every_comment(tmp_path, style, environ):
    old = copied(tmp_path, style)
    new, result = export(old)
    assert started_by_service(new, "llm", **environ) == started_by_service(old, "llm", **environ)
    assert comments(old) <= comments(new)
    if style != "knobs":
        assert result.text.partition("\n")[2] == old.read_text()


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("arm", [VALUES, ADDITIONS, REMOVALS], ids=["values", "more", "fewer"])
def test_an_export_starts_the_arm_and_keeps_the_rest(tmp_path, style, arm):
    old = copied(tmp_path, style)
    new, result = export(old, arm)
    measured = registry.load_server_experiment(str(tmp_path / "experiment.yaml")).servers["chosen"]
    engine, variables = started_engine(new)
    assert engine == measured.engine | {"model": started_engine(old)[0]["model"]}
    assert variables.items() >= measured.variables.items()
    assert comments(old) <= comments(new)
    assert set(re.findall(r"&\w+", old.read_text())) == set(re.findall(r"&\w+", result.text))
    assert started_engine(new, LENGTH="777")[0]["max_model_len"] == 777
    assert parse_with_compose(new).get("twin") == parse_with_compose(old).get("twin")
    assert "could not be edited" not in warnings(result)


def test_only_the_lines_of_what_changes_are_in_the_diff(tmp_path):
    _, result = export(copied(tmp_path, "folded"), {"engine": {"max_num_seqs": 4, "seed": None}})
    assert [line for line in result.diff[2:] if line[0] != "@"] == [
        "+# Exported by genesis-lab from experiment.yaml: chosen.",
        "-            --max-num-seqs 2",
        "-            --seed 3",
        "+            --max-num-seqs 4",
    ]


@pytest.mark.parametrize(("arm", "drafts"), [(VALUES, 5), (REMOVALS, None)])
def test_a_knob_gets_a_new_default_and_still_works(tmp_path, arm, drafts):
    new, _ = export(copied(tmp_path, "knobs"), arm)
    speculation = started_engine(new)[0].get("speculative_config", {})
    assert speculation.get("num_speculative_tokens") == drafts
    assert started_engine(new, DRAFTS="3")[0]["speculative_config"] == MTP
    assert parse_with_compose(new, IMAGE="mine")["llm"]["image"] == "mine"


def test_a_knob_that_the_shell_overrides_gives_way_and_is_named(tmp_path):
    new, result = export(copied(tmp_path, "knobs"), VALUES, environ={"LENGTH": "777"})
    assert started_engine(new, LENGTH="777")[0]["max_model_len"] == 1000
    assert "no longer reads LENGTH" in warnings(result)


@pytest.mark.parametrize(
    "lines",
    [
        "bash /etc/extra/install.sh || exit 1",
        'ALL="${ALL:-0}" bash /etc/extra/install.sh || exit 1',
        'script=/etc/extra/install.sh; bash "$$script" || exit 1',
        "if true; then\n  python3 -m vllm._genesis.apply\nfi",
        "cd /usr/lib/python3/dist-packages && patch -p1 < /a.diff || exit 1",
        'sed -i s/a/b/ "$$(python3 -c "import vllm; print(vllm.__path__[0])")/a.py" || exit 1',
        "set -e\npython3 - <<'END'\nopen('/usr/lib/dist-packages/vllm/a.py', 'w')\nEND",
        "set -e; pip install vllm==0.1",
        "set -e\n/etc/extra/install.sh\nsource /etc/made-by-the-patch.env",
    ],
)
def test_a_line_that_patches_vllm_goes_and_is_named(tmp_path, lines):
    script = f'umask 002; mkdir -p cache\n{lines}\nexec vllm serve "$$@"'
    volumes = ["./patches/one:/etc/extra"]
    old = service_file(
        tmp_path, entrypoint=["bash", "-c", script, "--"], command=["m"], volumes=volumes
    )
    new, result = export(old)
    assert re.search(r"Line \d of its script goes", warnings(result))
    assert "still runs these, which the arm did not: mkdir." in warnings(result)
    assert started_engine(new)[0] == {"model": "m"}


def test_a_mounted_script_that_hides_an_option_gives_way_to_vllm_serve(tmp_path):
    save_file(
        tmp_path, "start.sh", 'export OMP_NUM_THREADS=2; vllm serve "$@" --seed 3 --api-key hunter2'
    )
    keys = {"entrypoint": ["bash", "/start.sh"], "volumes": ["./start.sh:/start.sh"]}
    old = service_file(tmp_path, command=["m", "--max-model-len", "${LENGTH:-999}"], **keys)
    new, _ = export(old, {"engine": {"block_size": 32}})
    assert parse_with_compose(new)["llm"]["entrypoint"] == keys["entrypoint"]
    new, result = export(old, {"engine": {"seed": None}})
    assert "could not be edited" in warnings(result) and "hunter2" not in result.text
    engine, variables = started_engine(new, LENGTH="777", VLLM_API_KEY="k")
    assert engine == {"model": "m", "max_model_len": 777}
    assert variables == {"OMP_NUM_THREADS": "2", "VLLM_API_KEY": "k"}


def test_a_command_that_names_vllm_is_kept_from_the_images_entrypoint(tmp_path):
    new, _ = export(service_file(tmp_path, image="some/image", command="vllm serve m"))
    service = parse_with_compose(new)["llm"]
    assert (service["entrypoint"], service["command"]) == ([], ["vllm", "serve", "m"])


@pytest.mark.parametrize("source", ["environment", "env_file", "script"])
def test_what_stops_the_boot_is_in_neither_the_experiment_nor_the_export(tmp_path, source):
    save_file(tmp_path, "vars", "VLLM_MARLIN_INPUT_DTYPE=int8\n")
    script = 'if true; then export VLLM_MARLIN_INPUT_DTYPE=int8; fi; vllm serve "$$@"'
    keys = {
        "environment": {"environment": ["VLLM_MARLIN_INPUT_DTYPE=int8"]},
        "env_file": {"env_file": "vars"},
        "script": {"entrypoint": ["bash", "-c", script, "--"]},
    }[source]
    new, result = export(service_file(tmp_path, command="m --mamba-cache-mode align", **keys))
    assert "MARLIN" not in (tmp_path / "experiment.yaml").read_text()
    assert "mamba_cache_mode, VLLM_MARLIN_INPUT_DTYPE" in warnings(result)
    assert started_engine(new) == ({"model": "m"}, {})


def test_the_drafter_under_an_if_survives_import_and_export(tmp_path):
    new, _ = export(copied(tmp_path, "spec_under_if"), {"patches": ["recommended"]})
    experiment = registry.load_server_experiment(str(tmp_path / "experiment.yaml"))
    assert experiment.engine == {"speculative_config": MTP}
    assert "VLLM_MARLIN_INPUT_DTYPE" not in experiment.env
    arguments, variables = started_by_service(new, "vllm")
    assert flags.parse_engine_args(arguments)[0]["speculative_config"] == MTP
    assert variables == {"W4A8": "0", "GENESIS_PATCHES": "recommended"}


def test_a_condition_that_was_assumed_stays_in_the_file(tmp_path):
    script = "if [ -f flag ]; then vllm serve m -tp 2; else vllm serve m; fi"
    old = service_file(tmp_path, entrypoint=["bash", "-c", script])
    new, _ = export(old, {"engine": {"seed": 3}}, assumptions=["[ -f flag ]=true"])
    assert started_engine(new)[0] == {"model": "m", "seed": 3}
    (tmp_path / "flag").touch()
    assert started_engine(new)[0] == {"model": "m", "seed": 3, "tensor_parallel_size": 2}


def test_patch_flags_that_give_the_arm_stay_as_they_are_with_their_secret(tmp_path):
    variables = {
        "GENESIS_ENABLE_P41": "1",
        "GENESIS_P41_BACKEND": "redis",
        "GENESIS_P41_REDIS_URL": "redis://:hunter2@cache/0",
    }
    old = service_file(tmp_path, command="m", environment=variables)
    arm = {"patches": ["P41"], "env": {"GENESIS_P41_BACKEND": "redis"}}
    assert started_engine(export(old, arm)[0])[1] == variables
    new, _ = export(old, arm | {"patches": ["P41", "P67"]})
    assert started_engine(new)[1]["GENESIS_P41_REDIS_URL"] == "redis://:hunter2@cache/0"


def test_a_service_that_builds_on_the_edited_one_is_named(tmp_path):
    text = "services:\n  llm: {image: vllm/vllm-openai, command: m}\n  heir: {extends: llm}\n"
    _, result = export(save_file(tmp_path, "compose.yml", text))
    assert "build on llm, and change too: heir" in warnings(result)


def test_windows_line_ends_are_kept(tmp_path):
    old = tmp_path / "compose.yml"
    old.write_bytes((COMPOSES / "folded.yml").read_bytes().replace(b"\n", b"\r\n"))
    assert export(old)[1].text.encode().endswith(old.read_bytes())


def test_a_file_that_does_not_give_the_arm_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(round_trip, "edit_service", lambda text, *_: text)
    with pytest.raises(InputError, match=r"Nothing was written.* differ in --max-num-seqs\."):
        export(copied(tmp_path, "folded"), {"engine": {"max_num_seqs": 4}})


@pytest.mark.parametrize(
    "keys",
    [
        "command: [m, --api-key, hunter2, --seed, '3']",
        "command: m --seed 3 --api-key=hunter2",
        "command: m\n    environment: {HF_TOKEN: hunter2, A: 'redis://:hunter2@cache'}",
    ],
)
def test_the_command_shows_the_diff_without_secrets(tmp_path, keys):
    old = save_file(
        tmp_path, "a.yml", f"services:\n  llm:\n    image: vllm/vllm-openai\n    {keys}"
    )
    export(old, {"engine": {"seed": 4}, "patches": ["P67"]})
    arguments = ["export", str(tmp_path / "experiment.yaml"), "--into", str(old)]
    shown = CliRunner().invoke(app, arguments)
    assert "+    image: genesis-lab" in shown.stderr and "<secret>" in shown.stderr
    assert "hunter2" in shown.stdout and "hunter2" not in shown.stderr


def test_a_tmpfs_of_docker_run_stays_in_memory(tmp_path):
    mounts = "--tmpfs /scratch:size=1g --mount type=tmpfs,dst=/dev/shm,tmpfs-size=8g -v /models:/m"
    path = save_file(tmp_path, "run.sh", f"docker run {mounts} vllm/vllm-openai:v0.35.0 a/model")
    exported, _ = export(path)
    (service,) = yaml.safe_load(exported.read_text())["services"].values()
    assert service["tmpfs"] == ["/scratch:size=1g", "/dev/shm:size=8g"]
    assert [volume["target"] for volume in service["volumes"]] == ["/m"]
