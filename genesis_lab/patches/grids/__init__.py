"""One module a tunable kernel, with its declaration in `KERNEL`.

A tuning run imports these in every worker, so they import vLLM only where they call it.
"""
