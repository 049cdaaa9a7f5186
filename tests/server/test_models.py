import huggingface_hub.constants
import pytest

from genesis_lab.errors import InputError
from genesis_lab.server import models


@pytest.mark.parametrize(
    ("model", "match"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instrct", models.DEFAULT),
        ("synthetic:tiny-dens", "synthetic:tiny-dense"),
        ("./my-modle", "my-model"),
        ("my-modle", "my-model"),
    ],
)
def test_a_misspelt_model_names_the_nearest_match(model, match, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my-model").mkdir()
    (tmp_path / "my-model" / "config.json").write_text("{}")
    models.check("my-model")
    with pytest.raises(InputError, match=f"nearest match is '{match}'"):
        models.check(model)


def test_a_folder_that_is_no_model(tmp_path):
    with pytest.raises(InputError, match=r"no config\.json"):
        models.check(str(tmp_path))
