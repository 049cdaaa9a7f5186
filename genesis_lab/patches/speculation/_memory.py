"""The memory that GL13 frees and GL8 takes. GL8 and `fit` both count it from a model's config."""

from dataclasses import dataclass

from genesis_lab.catalogue.model_shape import ModelShape

# With prefix caching, a state is also kept at the last block's edge and at a checkpoint.
CACHED_STATES = 2
# vLLM keeps the requests' tokens in host memory. GL8 moves up to this many to the GPU.
MAX_TOKENS_ON_GPU = 2**22
# GL8's CUDA graphs and buffers, which took 0.07 to 0.09 GiB in data/context-memory.json.
OWN_BYTES = 96 * 2**20
# Longer notes also make the cache's blocks coarser, which wastes about as much again.
MIN_FREED_BYTES = 2 * OWN_BYTES
NEEDS_MEMORY = "it would take memory from the cache"


@dataclass(frozen=True)
class GdnStates:
    """What one rank's GDN layers keep for a sequence."""

    model: ModelShape
    activation_bytes: int
    # The option `mamba_ssm_cache_dtype`.
    state_dtype: str
    prefix_caching: bool

    def page_bytes(self, drafts: int, one_state: bool) -> int:
        """Returns the size of one layer's convolution state, recurrent state and GL13's notes."""
        key_heads, value_heads, key_size, value_size = self.model.gdn()
        key_width, value_width = key_heads * key_size, value_heads * value_size
        conv_length = self.model.size("linear_conv_kernel_dim") - 1 + drafts
        conv_bytes = (2 * key_width + value_width) * conv_length * self.activation_bytes
        dtype = self.state_dtype
        if dtype == "auto":
            dtype = self.model.setting("mamba_ssm_dtype")
        state_bytes = value_width * key_size * (4 if dtype == "float32" else self.activation_bytes)
        token_note_bytes = 4 * (value_width + value_heads) + self.activation_bytes * key_width
        return conv_bytes + state_bytes + ((1 + drafts) * token_note_bytes if one_state else 0)

    def pages(self, drafts: int, one_state: bool) -> int:
        """Returns the pages that a sequence needs in each layer."""
        return 1 + (0 if one_state else drafts) + (CACHED_STATES if self.prefix_caching else 0)

    def sequence_bytes(self, drafts: int, one_state: bool) -> int:
        layers = self.model.layer_kinds().count("gdn")
        return layers * self.pages(drafts, one_state) * self.page_bytes(drafts, one_state)


def why_not_by_preset(states: GdnStates, drafter_depth: int, longest: int) -> str | None:
    """Returns why GL8 runs on a model with GDN layers only if it is listed by its id, or None."""
    if states.model.has_experts:
        return "a mixture's steps wait for the host, to which it adds work"
    stock_bytes = states.sequence_bytes(drafter_depth, one_state=False)
    if stock_bytes - states.sequence_bytes(longest, one_state=True) < MIN_FREED_BYTES:
        return NEEDS_MEMORY
    return None
