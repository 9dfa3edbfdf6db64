"""Two real processes on gloo."""

import json

from tests.images import run_python


def test_ranks_share_the_data_and_never_the_draws(folder):
    first, second = json.loads(run_python("-m", "tests.data.two_ranks", folder, ranks=2))
    assert first.pop("cached") == second.pop("cached") == 50_000
    for name in first:
        assert len({*first[name]["draws"], *second[name]["draws"]}) == 4, name
        assert len(set(first[name]["steps"])) == len(set(second[name]["steps"])) == 1, name
        for ours, theirs in zip(first[name]["indices"], second[name]["indices"], strict=True):
            if name == "wrap whole":
                assert ours == theirs == list(range(23))
                continue
            assert not set(ours) & set(theirs), name
            if name.endswith("test"):
                assert sorted(ours + theirs) == list(range(23))
            else:
                assert first[name]["steps"] == second[name]["steps"], name
            if name.endswith("train"):
                assert set(ours + theirs) == set(range(23))
                assert first[name]["indices"][0] != first[name]["indices"][1]
