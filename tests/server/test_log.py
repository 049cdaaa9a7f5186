import pytest

from genesis_lab.server.log import exit_cause

ENGINE = "(EngineCore pid=7) ERROR 01-02 03:04:05 [core.py:1] "
HARMLESS = """\
(APIServer pid=5) WARNING 01-02 03:04:05 [x.py:1] An optional library is missing
ModuleNotFoundError: No module named 'optional'
"""


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (
            f"{HARMLESS}{ENGINE}Traceback (most recent call last):\n"
            f"{ENGINE}torch.OutOfMemoryError: no room for 2 GiB\n"
            f"{ENGINE}vllm.EngineDeadError: gone\n"
            "AttributeError: a fault in the shutdown\n",
            "torch.OutOfMemoryError: no room for 2 GiB",
        ),
        (
            f"{HARMLESS}(APIServer pid=5) ValueError: too long\n"
            "(APIServer pid=5) RuntimeError: Engine core initialization failed.\n",
            "ValueError: too long",
        ),
        ("usage: serve\nmain.py serve: error: bad --seed\n", "main.py serve: error: bad --seed"),
        (
            "pydantic_core.ValidationError: 1 validation error for ModelConfig\n"
            "  Value error, too long [type=value_error, input_value=1]\n"
            "    For further information visit a page\n",
            "1 validation error for ModelConfig: Value error, too long",
        ),
        (
            "Module a was found but failed to import\nTraceback (most recent call last):\n"
            "  File x\nModuleNotFoundError: No module named 'a'\n",
            "exit status 1, and the log names no cause",
        ),
        ("", "exit status 1, and the log names no cause"),
    ],
)
def test_finds_the_root_cause(tmp_path, log, cause):
    (tmp_path / "log").write_text(log)
    assert exit_cause(tmp_path / "log", 1) == cause
