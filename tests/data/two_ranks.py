"""What each rank sees through the loaders. Run by test_ranks, under torchrun."""

import json
import os
import sys

import kornia.augmentation as K
import numpy as np
import torch
from torch import distributed
from torch.utils.data import (
    DataLoader,
    DistributedSampler,
    RandomSampler,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)

import augtta

RANK = int(os.environ["RANK"])
paths = sorted(map(str, augtta.ImageLoader(sys.argv[1]).dataset.images))
dataset = TensorDataset(torch.zeros(23, 1, 4, 4), torch.arange(23))


def noisy(seed=0):
    return augtta.Pipeline(K.Resize((2, 2)), K.RandomContrast((0.0, 0.0)), K.RandomBrightness((1.0, 2.0)), seed=seed)


def shared(*arguments, seed=0, **options):
    return augtta.wrap(DataLoader(dataset, *arguments, **options), noisy(seed), shard=True)


def sampled(sampler, batch_size=11, seed=0):
    return augtta.ImageLoader(paths, noisy(), batch_size, seed=seed, labels=range(23), sampler=sampler, shard=True)


class Shuffling:
    """A sampler that augtta knows nothing of."""

    def __init__(self, seed):
        self.numbers = np.random.default_rng(seed)

    def __len__(self):
        return 23

    def __iter__(self):
        return iter(self.numbers.permutation(23).tolist())


def labels_of(batches):
    return torch.cat([labels for _, labels in batches]).tolist()


def outcome(work):
    try:
        return work()
    except ValueError as error:
        return str(error)


def gathered(value):
    everyone = [None, None]
    distributed.all_gather_object(everyone, value)
    return everyone


def resumed(make):
    """The rest of an epoch, and what a new loader gives from rank 0's state."""
    first, second = make(), make()
    batches = iter(first)
    next(batches)
    state = gathered(first.state_dict())[0]
    return labels_of(batches), outcome(lambda: second.load_state_dict(state) or labels_of(second))


# They are made before the process group exists, as under Lightning.
cached = {"cache": "ram", "cache_bytes": 100_000}
on_disk = {"cache": "disk", "cache_dir": sys.argv[2]}
loaders = {
    "train": augtta.ImageLoader(paths, noisy(), 11, True, labels=range(23), shard=True, **cached),
    "test": augtta.ImageLoader(paths, noisy(), 11, labels=range(23), shard=True),
    "disk train": augtta.ImageLoader(paths, noisy(), 11, True, labels=range(23), shard=True, **on_disk),
    "sampler train": sampled(RandomSampler(range(23))),
    "custom train": sampled(Shuffling(0)),
    "list test": sampled(range(23)),
    "wrap train": shared(11, True),
    "wrap test": shared(11),
    "wrap own generator train": shared(11, True, generator=torch.Generator().manual_seed(RANK)),
    "wrap weighted train": shared(11, sampler=WeightedRandomSampler([1] * 23, 23, False)),
    "wrap subset train": shared(11, sampler=SubsetRandomSampler(range(23))),
    "wrap custom train": shared(11, sampler=Shuffling(0)),
    "wrap list test": shared(11, sampler=list(range(23))),
    "wrap whole": augtta.wrap(DataLoader(dataset, 11), noisy(), shard=False),
    "skipping": augtta.ImageLoader(
        [*paths[:3], "missing.jpg"], noisy(), 1, True, labels=range(4), on_error="skip", shard=True
    ),
}
if torch.cuda.is_available():
    torch.cuda.set_device(RANK)
distributed.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
loaders["wrap sampler"] = augtta.wrap(
    DataLoader(dataset, 11, sampler=DistributedSampler(dataset, drop_last=True)), noisy()
)
seen = {"loaders": {}}
for name, loader in loaders.items():
    torch.manual_seed(RANK)
    passes = [list(loader) for _ in range(2)]
    seen["loaders"][name] = {
        "steps": [len(loader), *map(len, passes)],
        "indices": [labels_of(batches) for batches in passes],
        "draws": [batches[0][0][0].mean().item() for batches in passes],
    }
seen["cached"] = loaders["train"].cached_bytes

seen["unsaid"] = [
    outcome(lambda: labels_of(augtta.ImageLoader(paths, noisy(), labels=range(23)))),
    outcome(lambda: labels_of(augtta.wrap(DataLoader(dataset, 11), noisy()))),
]
seen["indivisible"] = outcome(lambda: list(augtta.wrap([dataset[:]], noisy(), shard=True)))
seen["unlike"] = outcome(lambda: labels_of(shared(11, sampler=Shuffling(RANK))))
seen["unlike seeds"] = outcome(lambda: labels_of(sampled("balanced", seed=RANK)))
seen["weighted"] = []
for seed, replacement in [(0, True), (0, True), (1, True), (0, False), (0, False), (1, False)]:
    torch.manual_seed(seed)
    seen["weighted"].append(labels_of(shared(11, sampler=WeightedRandomSampler([1] * 23, 20, replacement), seed=seed)))
torch.manual_seed(RANK)
seen["resumed"] = {
    "files": resumed(lambda: augtta.ImageLoader(paths, noisy(), 4, True, 0, labels=range(23), shard=True)),
    "balanced": resumed(lambda: sampled("balanced", 4)),
    "wrap": resumed(lambda: shared(4, True)),
    "unseeded files": resumed(lambda: augtta.ImageLoader(paths, noisy(), 4, True, labels=range(23), shard=True)),
    "unseeded wrap": resumed(lambda: augtta.wrap(DataLoader(dataset, 4, True), noisy(), shard=False)),
}
if RANK == 0:  # alone, and no rank waits for another
    seen["alone"] = labels_of(augtta.wrap(DataLoader(dataset, 11), noisy(), shard=False))
    next(iter(loaders["wrap custom train"]))

everyone = gathered(seen)
if RANK == 0:
    print(json.dumps(everyone))
distributed.destroy_process_group()
