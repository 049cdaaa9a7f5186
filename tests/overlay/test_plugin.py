"""The entry point, in fresh processes, since it installs once."""

import json
import os
import re
import subprocess
import sys
import textwrap

from genesis_lab.catalogue.declaration import EngineFeatures
from genesis_lab.catalogue.plan import resolve
from genesis_lab.overlay import applicability, plan_table, receipts
from genesis_lab.server import synthetic


def run_python(script, **variables):
    env = {name: value for name, value in os.environ.items() if name != "VLLM_TARGET_DEVICE"}
    env |= variables
    command = [sys.executable, "-c", textwrap.dedent(script)]
    return subprocess.run(command, env=env, capture_output=True, text=True)


REGISTER = "from genesis_lab.overlay.plugin import register; register(); register()"


def test_with_no_flag_nothing_is_even_imported():
    process = run_python(
        f"import sys; {REGISTER}; print([m for m in sys.modules if 'genesis_lab.' in m])"
    )
    assert process.stdout == "['genesis_lab.overlay', 'genesis_lab.overlay.plugin']\n"


def test_a_misspelt_patch_stops_the_boot_without_a_traceback():
    process = run_python(REGISTER, GENESIS_PATCHES="P777")
    assert process.returncode == 1
    assert process.stderr.startswith("genesis-lab stopped the boot: unknown patch 'P777'")


def test_a_patch_that_fails_to_install_stops_vllm():
    script = """
        from vllm.v1.core.sched.scheduler import Scheduler
        del Scheduler.make_spec_decoding_stats
        from vllm.engine.arg_utils import EngineArgs
        EngineArgs()
        print("booted")
    """
    process = run_python(script, GENESIS_PATCHES="P77", VLLM_TARGET_DEVICE="cpu")
    assert process.returncode == 1 and "booted" not in process.stdout
    assert "stopped the boot: P77 failed to install" in process.stderr


def test_a_forked_process_leaves_its_own_fresh_receipt(tmp_path):
    script = f"""
        import json, multiprocessing, pathlib
        from genesis_lab.catalogue.plan import resolve
        from genesis_lab.overlay import engagement, receipts

        folder = pathlib.Path({str(tmp_path)!r})
        receipts.Writer(folder, resolve({{"GENESIS_PATCHES": "P40"}})).start()
        engagement.count("P40")

        def work():
            for _ in range(3):
                engagement.count("P40")
            print(json.dumps(receipts.read(folder)))

        child = multiprocessing.get_context("fork").Process(target=work, name="EngineCore")
        child.start()
        child.join()
    """
    engaged = {
        receipt["process"]: receipt["engaged"] for receipt in json.loads(run_python(script).stdout)
    }
    assert engaged == {"MainProcess": {"P40": 1}, "EngineCore": {"P40": 3}}
    assert any(receipt["exited"] for receipt in receipts.read(tmp_path, timeout=0))


def test_an_unwritable_receipt_folder_does_not_stop_serving():
    process = run_python(REGISTER, GENESIS_LAB_RECEIPTS="/dev/null/receipts")
    assert process.returncode == 0 and process.stderr.count("No receipt") == 1


def plan_rows(plan, engine):
    table = plan_table.format_plan(plan, applicability.forecast(plan, engine), "folder")
    return table.splitlines()[2:]


def test_the_table_says_when_a_patch_has_nothing_to_do():
    plan = resolve({"GENESIS_PATCHES": "P40,P77"})
    p40, p77 = plan_rows(plan, EngineFeatures("auto", "ngram"))
    assert p40.endswith("no, only when the cache is TurboQuant")
    assert p77.endswith("yes")


def test_the_table_gives_no_flat_answer_where_only_a_worker_can_tell():
    plan = resolve({"GENESIS_PATCHES": "PN59,P23"})
    pn59, p23 = plan_rows(plan, EngineFeatures(has_gdn=True))
    assert pn59.endswith(" likely; the workers will say")
    assert p23.endswith(" unlikely; the workers will say")


def test_the_plan_keys_the_compile_cache_and_its_forecast_needs_no_workers_code():
    script = f"""
        import argparse, sys
        from vllm.engine.arg_utils import EngineArgs
        from genesis_lab.overlay.plugin import register
        register()
        model = {str(synthetic.folder(synthetic.TINY))!r}
        cli_args = argparse.Namespace(model=model, tool_call_parser="qwen3_coder")
        cli_args.additional_config = {{"a": 1}}
        config = EngineArgs.from_cli_args(cli_args).create_engine_config()
        print([name for name in sys.modules if name.endswith(("gdn_linear_attn", "gpu_worker"))])
        print(config.additional_config)
    """
    flags = {"GENESIS_PATCHES": "P40,PN59,P61c"}
    process = run_python(script, **flags, VLLM_TARGET_DEVICE="cpu", CUDA_VISIBLE_DEVICES="")
    digest = resolve(flags).digest
    # Importing those would create a CUDA context in the API server.
    assert process.stdout.splitlines()[-2].endswith("[]")
    assert re.search(r"lists P61c +yes", process.stdout)
    assert process.stdout.splitlines()[-1].endswith(str({"a": 1, "genesis_plan": digest}))
    assert f"genesis-lab plan {digest}" in process.stdout
