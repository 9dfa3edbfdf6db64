"""Samplers, balanced classes and repeated augmentation."""

import collections
import itertools

import kornia.augmentation as K
import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler, WeightedRandomSampler
from torchvision.datasets import ImageFolder

import augtta
from augtta import ImageLoader, Pipeline
from augtta.data import sampling
from augtta.data.order import Order
from tests.data.loops import assert_same, epochs, heavy, make

ORDERS = {
    "balanced": lambda: {"sampler": "balanced"},
    "repeats": lambda: {"repeats": 3, "shuffle": True},
    "weighted": lambda: {"sampler": WeightedRandomSampler(range(1, 24), 30), "repeats": 2},
    "own generator": lambda: {"sampler": RandomSampler(range(23), generator=torch.Generator().manual_seed(1))},
    "batches": lambda: {"sampler": BatchSampler(RandomSampler(range(23), generator=torch.Generator()), 7, False)},
}


def indices(loader):
    return [batch.indices.tolist() for batch in loader.raw_batches()]


@pytest.mark.parametrize("order", ORDERS)
def test_caches_and_resuming_change_no_batch(folder, order):
    def loader(**options):
        return make(folder, **{"shuffle": False} | ORDERS[order]() | options)

    want = epochs(loader(), 2)
    first = loader(cache="ram")
    assert len(want) == 2 * len(first)
    seen = list(itertools.islice(itertools.chain(first, first), len(first) + 2))
    second = loader(seed=7)
    second.load_state_dict(first.state_dict())
    assert_same(seen + list(second), want)
    assert not torch.equal(want[0][0], want[len(first)][0])


def test_a_sampler_is_followed(folder):
    assert indices(ImageLoader(folder, batch_size=2, sampler=[4, 4, 0])) == [[4, 4], [0]]
    assert indices(ImageLoader(folder, sampler=[[3], [1, 2]])) == [[3], [1, 2]]
    sampler = DistributedSampler(range(23), 2, 1)
    loader = ImageLoader(folder, sampler=sampler)
    assert [(indices(loader), sampler.epoch) for _ in range(2)][1] == ([list(sampler)], 1)


def test_balanced_classes_use_all_of_their_samples():
    labels = torch.tensor([0] * 80 + [1] * 7 + [3] * 3)
    loader = ImageLoader(torch.zeros(90, 1, 1), labels=labels, sampler="balanced", batch_size=90)
    (drawn,) = indices(loader)
    assert labels[drawn].bincount().tolist() == [30, 30, 0, 30]
    assert sorted(collections.Counter(drawn).values()) == [1] * 30 + [4] * 5 + [5] * 2 + [10] * 3


@pytest.mark.parametrize("options", [{"repeats": 3}, {"sampler": [0, 0, 0, 1, 1, 1], "shuffle": False}], ids=str)
def test_a_sample_that_comes_again_is_decoded_once_and_augmented_anew(folder, decodes, options):
    images, _, paths = next(iter(make(folder, batch_size=23, paths=True, device="cpu", **options)))
    assert paths[:6] == [paths[0]] * 3 + [paths[3]] * 3
    assert len(decodes) == len(set(paths))
    assert len(images.unique(dim=0)) == len(images)


@pytest.mark.parametrize("order", ORDERS)
def test_ranks_share_one_draw_and_mostly_keep_their_samples(monkeypatch, order):
    def turns(rank, ranks, epoch):
        monkeypatch.setattr(sampling, "place_in_data", lambda _: (rank, ranks))
        options = ORDERS[order]()
        own = Order(24, options.pop("shuffle", False), True)
        return sampling.Sampling(own, 4, False, True, labels=torch.arange(24) % 5, **options).epoch(epoch).batches

    monkeypatch.setattr(sampling, "agrees_with_other_ranks", lambda *_: True)
    kept = []
    for epoch in range(5):
        parts = [turns(rank, 2, epoch) for rank in range(2)]
        assert len(parts[0]) == len(parts[1])
        drawn = np.concatenate([*parts[0], *parts[1]])
        assert len(set(drawn)) == len(drawn)
        if order in ("balanced", "batches"):
            assert sorted(drawn) == sorted(np.concatenate(turns(0, 1, epoch)))
        kept += np.isin(np.concatenate(parts[0]) % 24, Order(24, True, True).indices(0, 0, 2)).tolist()
    assert order == "batches" or np.mean(kept) > 0.85


def test_a_sampler_that_cannot_repeat_its_order_is_not_resumed(folder):
    class Unseeded:
        def __iter__(self):
            return iter(np.random.default_rng().permutation(23))

    first, second = (make(folder, shuffle=False, sampler=Unseeded()) for _ in range(2))
    next(iter(first))
    second.load_state_dict(first.state_dict())
    with pytest.raises(ValueError, match="same order again"):
        list(second)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": [0, 23]}, "index 23, but there are 23"),
        ({"sampler": [True, False]}, "True and False"),
        ({"sampler": iter([0])}, "sampler must be"),
        ({"sampler": [0], "shuffle": True}, "leave out shuffle"),
        ({"sampler": "balanced", "labels": False}, "one class for each image"),
        ({"repeats": 2}, "needs shuffle=True"),
    ],
)
def test_bad_orders(folder, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        list(ImageLoader(folder, **options))


def test_wrap_takes_a_list_of_pipelines_as_the_loader_does(folder):
    def views(seed=0):
        return [heavy(seed), Pipeline(K.RandomCrop((8, 8)), augtta.MixUp(num_classes=3), seed=seed + 1)]

    plain = DataLoader(ImageFolder(folder, loader=augtta.read_image), 5, collate_fn=augtta.collate)
    first, second = augtta.wrap(plain, views()), augtta.wrap(plain, views(5))
    seen = list(itertools.islice(itertools.chain(first, first), 7))
    second.load_state_dict(first.state_dict())
    assert_same(seen + list(second), epochs(make(folder, views(), shuffle=False, gpu_share=0), 2))
