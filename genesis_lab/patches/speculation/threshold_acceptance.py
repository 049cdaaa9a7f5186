"""P82: also accept any draft that the target finds likely enough."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from genesis_lab.catalogue.declaration import Patch, Tunable, number
from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around, around_launch
from genesis_lab.patches.speculation import threshold_acceptance_demo

THRESHOLD_VARIABLE = "GENESIS_P82_THRESHOLD_SINGLE"
# The kernel's constants that select a rejection method other than the standard one.
OTHER_METHOD_FLAGS = ("SYNTHETIC_MODE", "USE_BLOCK_VERIFICATION", "FLY_WINDOW_SIZE")


def install(settings: Mapping[str, Any]) -> None:
    import torch
    from vllm.v1.worker.gpu.spec_decode import rejection_sampler_utils as rejection
    from vllm.v1.worker.gpu.spec_decode.rejection_sampler import RejectionSampler

    threshold = settings[THRESHOLD_VARIABLE]
    _self, *verify_arg_names = inspect.signature(RejectionSampler._verify).parameters
    kernel_arg_names = rejection._rejection_kernel.arg_names
    all_greedy = False

    @around(RejectionSampler, "_verify")
    def note_greedy(
        stock: Callable[..., Any], rejection_sampler: RejectionSampler, *args: Any
    ) -> Any:
        nonlocal all_greedy
        idx_mapping = dict(zip(verify_arg_names, args, strict=False))["idx_mapping_np"]
        temperatures = rejection_sampler.sampler.sampling_states.temperature.np[idx_mapping]
        all_greedy = not temperatures.any()
        return stock(rejection_sampler, *args)

    # vLLM has already summed each row's softmax, and its kernel reads just one logit per row: the
    # draft's. Raising that one for the launch accepts the draft, with no pass over the vocabulary.
    # The kernel does not read it for a greedy request, nor in a request's last row.
    @around_launch(rejection, "_rejection_kernel")
    def accept_likely_drafts(launch: Callable[..., None], *args: Any, **options: Any) -> None:
        if all_greedy or any(options[flag] for flag in OTHER_METHOD_FLAGS):
            return launch(*args, **options)
        kernel_args = dict(zip(kernel_arg_names, args, strict=False))
        logits = kernel_args["target_logits_ptr"]
        draft_ids = kernel_args["draft_sampled_ptr"].roll(-1).clamp(min=0).long()[:, None]
        block_max = kernel_args["target_local_max_ptr"]
        block_lse = block_max + kernel_args["target_local_sumexp_ptr"].log()
        lse = block_lse.nan_to_num(-torch.inf, neginf=-torch.inf).logsumexp(1, keepdim=True)
        draft_logits = logits.gather(1, draft_ids)
        draft_probs = (draft_logits - lse).exp()
        is_likely = (draft_probs >= threshold) & (draft_probs > 0)
        raised_logits = draft_logits.masked_fill(is_likely, torch.finfo(draft_logits.dtype).max)
        logits.scatter_(1, draft_ids, raised_logits)
        launch(*args, **options)
        logits.scatter_(1, draft_ids, draft_logits)
        engagement.count("P82")
        return None


PATCHES = (
    Patch(
        id="P82",
        name="accept-above-threshold",
        flag="GENESIS_ENABLE_P82",
        purpose=(
            "Exact verification turns down drafts that the model itself finds likely. This also "
            "accepts any draft whose probability reaches a threshold. It changes the sampled "
            "distribution, in favour of the drafter's guess. Greedy requests are untouched."
        ),
        applies_when="a sampled request is speculated on, with the standard rejection method",
        applies=lambda engine: engine.speculative_method is not None,
        install=install,
        counts="steps verified under the rule",
        depends_on=(
            "vllm.v1.worker.gpu.spec_decode.rejection_sampler:RejectionSampler._verify",
            "vllm.v1.worker.gpu.spec_decode.rejection_sampler_utils:rejection_sample",
            "vllm.v1.worker.gpu.spec_decode.rejection_sampler_utils:_rejection_kernel",
        ),
        credit="Genesis; SGLang's threshold_single",
        exact=False,
        conflicts=("P71",),
        tunables=(
            Tunable(
                THRESHOLD_VARIABLE, "0.3", "the probability that is enough", number(float, 0, 1)
            ),
        ),
        demo=threshold_acceptance_demo.show_sampling,
    ),
)
