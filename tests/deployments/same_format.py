"""Imports a test's launch file, and exports an arm back into it."""

import yaml

from genesis_lab.deployments.porting import exporting, importing, origin
from genesis_lab.studies import registry
from tests.user_files import findings_text, save_file

ARMS = {
    "values": {
        "engine": {
            "max_model_len": 1000,
            "kv_cache_dtype": "int8_per_token_head",
            "speculative_config": {"method": "mtp", "num_speculative_tokens": 5},
            "enable_prefix_caching": True,
        },
    },
    "more": {
        "patches": ["P67", "P38"],
        "engine": {
            "mamba_ssm_cache_dtype": "float16",
            "max_num_batched_tokens": 2048,
            "max_num_seqs": 1,
            "kv_cache_memory_bytes": 3_000_000_000,
            "language_model_only": True,
            "speculative_config": {
                "method": "mtp",
                "num_speculative_tokens": 3,
                "enforce_eager": True,
            },
        },
    },
    "fewer": {
        "engine": {
            "speculative_config": None,
            "gpu_memory_utilization": None,
            "enforce_eager": None,
            "enable_prefix_caching": None,
        },
    },
}


def experiment_with(path, arm, environ=None, service=None):
    """Saves an experiment whose one arm is this. None stands for the user's own launch."""
    found = origin.read_origin(path, service, environ or {})
    keys = yaml.safe_load(importing.experiment(found, "ablation")[0])
    if arm is None:
        arm = keys["arms"].get(importing.IMPORTED, {})
    keys |= {"arms": {"chosen": arm}, "baseline": "chosen"}
    return str(save_file(path.parent, "experiment.yaml", yaml.dump(keys)))


def export_same(path, arm, environ=None, service=None):
    source = experiment_with(path, arm, environ, service)
    return exporting.export_arm(source, "same", environ or {}, into=path, service=service)


def measured_server(folder):
    return registry.load_server_experiment(str(folder / "experiment.yaml")).servers["chosen"]


def changed_lines(result):
    return [line for line in result.diff[2:] if not line.startswith("@")]


def messages(result):
    return findings_text({"findings": [finding._asdict() for finding in result.findings]})
