import pytest


@pytest.fixture(autouse=True)
def offline(user):
    user.env |= {
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HOME": str(user.folder / "huggingface"),
        "KERAS_HOME": str(user.folder / "keras"),
        "CUDA_VISIBLE_DEVICES": "",
    }
