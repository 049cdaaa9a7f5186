"""A vLLM worker extension that reads, from the cache's layout, the GDN memory of one sequence."""

from typing import Any


class Extension:
    model_runner: Any
    vllm_config: Any

    def state_bytes(self) -> int:
        """Returns what vLLM reserves: padded pages, with those for drafts and prefix caching."""
        from vllm.v1.kv_cache_interface import KVCacheLayerConfig, MambaSpec

        return sum(
            KVCacheLayerConfig(group.manager_config, spec).max_memory_usage_bytes(self.vllm_config)
            for group in self.model_runner.kv_cache_config.kv_cache_groups
            for spec in group.kv_cache_specs.values()
            if isinstance(spec, MambaSpec)
        )
