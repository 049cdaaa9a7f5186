"""A vLLM worker extension that reads, from the cache's layout, the GDN memory of one sequence."""

from typing import Any


class Extension:
    model_runner: Any

    def state_bytes(self) -> int:
        """Returns the bytes of a sequence's pages, with their padding and those for drafts."""
        from vllm.v1.kv_cache_interface import MambaSpec

        groups = self.model_runner.kv_cache_config.kv_cache_groups
        return sum(
            len(group.layer_names) * spec.page_size_bytes * (1 + spec.num_speculative_blocks)
            for group in groups
            if isinstance(spec := group.kv_cache_spec, MambaSpec)
        )
