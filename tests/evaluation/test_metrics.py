import json

import numpy as np
import pytest
from PIL import Image
from torch import nn

from augtta.cli import main
from augtta.evaluation.metrics import verdict


class Fixed(nn.Module):
    """Ranks ten classes in the order of their indices, the last seven with probabilities that round to 0."""

    def forward(self, x):
        return x.new_tensor([3, 2, 1] + [-1000] * 7).expand(len(x), -1)


def test_top_5_counts_five_classes_also_among_equal_probabilities(tmp_path):
    for label in range(10):
        (tmp_path / "val" / str(label)).mkdir(parents=True)
        Image.fromarray(np.zeros((8, 8), np.uint8)).save(tmp_path / "val" / str(label) / "a.png")
    model = ["--model", f"{__name__}:Fixed", "--size", "8", "--mean", "0", "--std", "1"]
    with pytest.raises(SystemExit, match="0"):
        main(["eval", str(tmp_path / "val"), *model, "--tta", "center", "--json", str(tmp_path / "out.json")])
    (result,) = json.loads((tmp_path / "out.json").read_text())["results"]
    assert (result["top1"], result["top5"]) == (10, 50)


@pytest.mark.parametrize(
    ("top1", "comparisons", "want"), [(60, 1, "better than"), (40, 1, "worse than"), (60, 3, "no clear difference")]
)
def test_a_verdict_allows_for_the_number_of_comparisons(top1, comparisons, want):
    figures = {"tta": "hflip", "top1": top1, "fixed": 0, "broken": 0, "p_value": 0.02}
    assert want in verdict(figures, {"tta": "center", "top1": 50}, comparisons)
