"""P82: also accept any draft that the target finds likely enough."""

from collections.abc import Callable, Mapping
from typing import Any

from genesis_lab.catalogue.declaration import Patch, Tunable, number
from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around, around_launch
from genesis_lab.patches.speculation import speculation_settings_demo

THRESHOLD = "GENESIS_P82_THRESHOLD_SINGLE"
OTHER_RULES = ("SYNTHETIC_MODE", "USE_BLOCK_VERIFICATION", "FLY_WINDOW_SIZE")


def install(settings: Mapping[str, Any]) -> None:
    import torch
    from vllm.v1.worker.gpu.spec_decode import rejection_sampler_utils as rejection
    from vllm.v1.worker.gpu.spec_decode.rejection_sampler import RejectionSampler

    threshold, names = settings[THRESHOLD], rejection._rejection_kernel.arg_names
    all_greedy = False

    @around(RejectionSampler, "_verify")
    def note_greedy(stock: Callable[..., Any], verifier: Any, *args: Any) -> Any:
        nonlocal all_greedy
        requests = args[6]
        all_greedy = not verifier.sampler.sampling_states.temperature.np[requests].any()
        return stock(verifier, *args)

    # vLLM has already summed each row's softmax, and its kernel now reads one logit a row: the
    # draft's. Raising that one for the launch accepts the draft, with no pass over the vocabulary.
    # The kernel does not read it for a greedy request, nor in a request's last row.
    @around_launch(rejection, "_rejection_kernel")
    def accept_likely(launch: Callable[..., None], *args: Any, **options: Any) -> None:
        if all_greedy or any(options[rule] for rule in OTHER_RULES):
            return launch(*args, **options)
        given = dict(zip(names, args, strict=False))
        logits = given["target_logits_ptr"]
        draft = given["draft_sampled_ptr"].roll(-1).clamp(min=0).long()[:, None]
        blocks = given["target_local_max_ptr"] + given["target_local_sumexp_ptr"].log()
        total = blocks.nan_to_num(-torch.inf, neginf=-torch.inf).logsumexp(1, keepdim=True)
        own = logits.gather(1, draft)
        chance = (own - total).exp()
        likely = (chance >= threshold) & (chance > 0)
        logits.scatter_(1, draft, own.masked_fill(likely, torch.finfo(own.dtype).max))
        launch(*args, **options)
        logits.scatter_(1, draft, own)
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
            Tunable(THRESHOLD, "0.3", "the probability that is enough", number(float, 0, 1)),
        ),
        demo=speculation_settings_demo.acceptance,
    ),
)
