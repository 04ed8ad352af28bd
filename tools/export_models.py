"""Export the catalogue's trained models that the Hub has only as safetensors, into data/built.

Run it with a Python that has torch, transformers and optimum-onnx; `make exports` sets one up. It skips what is there.
"""

import shutil
import sys
from pathlib import Path

from optimum.exporters.onnx import main_export

BUILT = Path(__file__).resolve().parents[1] / "data" / "built"
EXPORTS = {
    "distilgpt2": (
        "distilbert/distilgpt2",
        "2290a62682d06624634c1f46a6ad5be0f47f38aa",
        "text-generation-with-past",
    ),
    "albert": (
        "albert/albert-base-v2",
        "8e2f239c5f8a2c0f253781ca60135db913e5c80c",
        "feature-extraction",
    ),
    "dinov2": (
        "facebook/dinov2-small",
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "feature-extraction",
    ),
    "resnet": (
        "microsoft/resnet-50",
        "34c2154c194f829b11125337b98c8f5f9965ff19",
        "image-classification",
    ),
    "swin": (
        "microsoft/swin-tiny-patch4-window7-224",
        "d00d478bfaf1f417d34a1186673ad4b4be264c51",
        "image-classification",
    ),
    "t5": (
        "google-t5/t5-small",
        "df1b051c49625cf57a3d0d8d3863ed4d13564fe4",
        "text2text-generation-with-past",
    ),
    "mpnet": (
        "sentence-transformers/all-mpnet-base-v2",
        "e8c3b32edf5434bc2275fc9bab85f82640a19130",
        "feature-extraction",
    ),
    "vit": (
        "google/vit-base-patch16-224",
        "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
        "image-classification",
    ),
    "wav2vec2": (
        "facebook/wav2vec2-base-960h",
        "22aad52d435eb6dbaf354bdad9b0da84ce7d6156",
        "automatic-speech-recognition",
    ),
    "distilbert": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "714eb0fa89d2f80546fda750413ed43d93601a13",
        "text-classification",
    ),
}
"""The folder of each model, with its repository, revision and task."""


def main(names):
    for name in names:
        if (BUILT / name).exists():
            continue
        repository, revision, task = EXPORTS[name]
        draft = BUILT / f"{name}.part"
        shutil.rmtree(draft, ignore_errors=True)
        print(f"Exporting {repository}", flush=True)
        main_export(
            repository,
            draft,
            task,
            revision=revision,
            library_name="transformers",
            do_validation=False,
            no_post_process=True,
        )
        draft.rename(BUILT / name)


if __name__ == "__main__":
    main(sys.argv[1:] or EXPORTS)
