"""What each rank sees through the loaders. Run by test_ranks, under torchrun."""

import json
import sys

import kornia.augmentation as K
import torch
from torch import distributed
from torch.utils.data import DataLoader, DistributedSampler, SubsetRandomSampler, TensorDataset, WeightedRandomSampler

import augtta

paths = sorted(map(str, augtta.ImageLoader(sys.argv[1]).dataset.images))
dataset = TensorDataset(torch.zeros(23, 1, 4, 4), torch.arange(23))


def noisy():
    return augtta.Pipeline(K.Resize((2, 2)), K.RandomContrast((0.0, 0.0)), K.RandomBrightness((1.0, 2.0)), seed=0)


# They are made before the process group exists, as under Lightning.
loaders = {
    "train": augtta.ImageLoader(paths, noisy(), 11, True, labels=range(23), cache="ram", cache_bytes=100_000),
    "test": augtta.ImageLoader(paths, noisy(), 11, labels=range(23)),
    "wrap train": augtta.wrap(DataLoader(dataset, 11, True), noisy()),
    "wrap test": augtta.wrap(DataLoader(dataset, 11), noisy()),
    "wrap weighted": augtta.wrap(DataLoader(dataset, 11, sampler=WeightedRandomSampler([1] * 23, 23, False)), noisy()),
    "wrap subset train": augtta.wrap(DataLoader(dataset, 11, sampler=SubsetRandomSampler(range(23))), noisy()),
    "wrap list test": augtta.wrap(DataLoader(dataset, 11, sampler=list(range(23))), noisy()),
    "wrap whole": augtta.wrap(DataLoader(dataset, 11), noisy(), shard=False),
    "skipping": augtta.ImageLoader([*paths[:3], "missing.jpg"], noisy(), 1, True, labels=range(4), on_error="skip"),
}
distributed.init_process_group("gloo")
loaders["wrap sampler"] = augtta.wrap(
    DataLoader(dataset, 11, sampler=DistributedSampler(dataset, drop_last=True)), noisy()
)
seen = {}
for name, loader in loaders.items():
    torch.manual_seed(distributed.get_rank())
    passes = [list(loader) for _ in range(2)]
    seen[name] = {
        "steps": [len(loader), *map(len, passes)],
        "indices": [torch.cat([labels for _, labels in batches]).tolist() for batches in passes],
        "draws": [batches[0][0][0].mean().item() for batches in passes],
    }
seen["cached"] = loaders["train"].cached_bytes
everyone = [None, None]
distributed.all_gather_object(everyone, seen)
if distributed.get_rank() == 0:
    print(json.dumps(everyone))
distributed.destroy_process_group()
