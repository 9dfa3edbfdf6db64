import collections
import json

import kornia.augmentation as K
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import augtta
from augtta import Pipeline, collate


def noise(*shape):
    return torch.randint(0, 256, shape, dtype=torch.uint8)


def wrap(loader, *ops, **options):
    return augtta.wrap(loader, Pipeline(*(ops or [K.RandomHorizontalFlip(p=1)]), seed=0), "cpu", **options)


def test_the_loaders_attributes_keep_working():
    dataset = TensorDataset(noise(10, 3, 8, 8), torch.arange(10))
    loader = DataLoader(dataset, 4, sampler=DistributedSampler(dataset, 1, 0))
    wrapped = wrap(loader, K.RandomCrop((4, 4)))
    assert (len(wrapped), wrapped.dataset, wrapped.sampler, wrapped.batch_size) == (3, dataset, loader.sampler, 4)

    def epoch():
        return [torch.cat(parts) for parts in zip(*wrapped, strict=True)]

    first, second = epoch(), epoch()
    assert not torch.equal(first[1], second[1])
    wrapped.set_epoch(0)
    torch.testing.assert_close(epoch(), first)
    epoch(), epoch()
    wrapped.sampler.set_epoch(1)
    torch.testing.assert_close(epoch(), second)


def test_epochs_differ_and_a_state_goes_on_with_the_next():
    batches = [noise(4, 3, 8, 8)]
    first, second = wrap(batches, K.RandomCrop((4, 4))), wrap(batches, K.RandomCrop((4, 4)))
    (before,) = first
    second.load_state_dict(first.state_dict())
    (after,) = first
    assert not torch.equal(before, after)
    assert torch.equal(next(iter(second)), after)


def test_batches_keep_their_form():
    images, labels, pair = noise(2, 3, 4, 5), torch.tensor([1, 2]), collections.namedtuple("pair", "x y")
    flipped = images.flip(3) / 255
    batches = [images, list(images), (images,), [images, labels], pair(images, labels), {"image": images, "id": labels}]
    want = [flipped, flipped, (flipped,), [flipped, labels], pair(flipped, labels), {"image": flipped, "id": labels}]
    got = list(wrap(iter(batches)))
    assert list(map(type, got)) == list(map(type, want))
    torch.testing.assert_close(got, want)


def test_keys_name_the_targets():
    images, masks, boxes = noise(2, 3, 4, 5), noise(2, 4, 5), [torch.tensor([[0.0, 0, 1, 1]]), torch.zeros(0, 4)]
    ((_, moved, names, corners),) = wrap([(images, masks, ["a", "b"], boxes)], keys=("image", "mask", None, "boxes"))
    assert (torch.equal(moved, masks.flip(2)), names, corners[0].tolist()) == (True, ["a", "b"], [[4, 0, 5, 1]])
    (out,) = wrap([{"photo": images, "seg": masks}], keys={"photo": "image", "seg": "mask"})
    assert torch.equal(out["seg"], moved)
    for batch in [(images, masks), (images, boxes), (images, images), (images, torch.arange(2), masks)]:
        with pytest.raises(ValueError, match=r'keys=\("image", '):
            list(wrap([batch]))


def test_mixing_gives_soft_labels():
    ((_, labels),) = wrap([(noise(4, 3, 4, 5), torch.arange(4))], augtta.MixUp(num_classes=4))
    torch.testing.assert_close(labels.sum(1), torch.ones(4))


@pytest.mark.parametrize("workers", [0, 1])
def test_collating_mixed_sizes_with_their_targets(workers):
    arrays = [np.random.default_rng(0).integers(0, 256, (side, side + 2, 3), np.uint8) for side in (6, 9, 6)]
    masks = [Image.fromarray(array[..., 0] % 5).convert("P") for array in arrays]
    samples = [
        (
            Image.fromarray(array),
            mask,
            {"boxes": torch.tensor([[1.0, 1, 5, 5]] * count).view(-1, 4), "labels": torch.arange(count)},
            f"{count}",
        )
        for array, mask, count in zip(arrays, masks, (2, 0, 1), strict=True)
    ]
    loader = DataLoader(samples, 3, collate_fn=collate, num_workers=workers)
    ((images, labels, targets, names),) = wrap(loader, K.PadTo((5, 5)), keys=("image", "mask"))
    assert np.array_equal((images * 255).round().permute(0, 2, 3, 1), [array[:5, :5] for array in arrays])
    assert np.array_equal(labels.numpy(), [array[:5, :5, 0] % 5 for array in arrays])
    assert ([target["labels"].tolist() for target in targets], names) == ([[0, 1], [], [0]], ["2", "0", "1"])


def test_encoded_bytes_get_the_loaders_decoder(folder):
    paths = sorted(folder.rglob("*.*"))[:6]
    files, labels, want = (
        [path.read_bytes() for path in paths],
        torch.arange(6),
        Pipeline(K.Resize((9, 9)))([augtta.read_image(path) for path in paths]),
    )
    records = [
        {"image": {"bytes": file if index % 2 else None, "path": str(paths[index])}} for index, file in enumerate(files)
    ]
    for batch, key in [
        ((files, labels), 0),
        (collate(records), "image"),
        ({"image": [record["image"] for record in records]}, "image"),
    ]:
        (out,) = wrap([batch], K.Resize((9, 9)))
        assert torch.equal(out[key], want)
    with pytest.raises(ValueError, match="number 1 of the batch"):
        list(wrap([([files[0], b"<html>"], labels[:2])], K.Resize((9, 9))))


def test_a_loaders_error_comes_after_its_batches():
    def failing():
        yield noise(1, 3, 4, 4)
        raise KeyError

    batches = iter(wrap(failing()))
    assert next(batches).shape == (1, 3, 4, 4)
    with pytest.raises(KeyError):
        next(batches)


def test_everything_arrives_on_the_gpu(cuda):
    samples = [{"image": noise(3, 30 + side, 40), "mask": noise(30 + side, 40), "label": side} for side in range(16)]
    loader = DataLoader(samples, 4, collate_fn=collate, pin_memory=True)
    got, want = (list(augtta.wrap(loader, Pipeline.load("standard", seed=0), device)) for device in (cuda, "cpu"))
    assert all(batch["image"].is_cuda and batch["mask"][0].is_cuda and batch["label"].is_cuda for batch in got)
    torch.testing.assert_close(got, want, check_device=False, atol=1e-3, rtol=0)


def test_an_iterable_may_reuse_its_buffer():
    def batches(buffer):
        for value in range(4):
            yield buffer.fill_(value), torch.full((2,), value)

    assert [(round(x.max().item() * 255), y.max().item()) for x, y in wrap(batches(noise(2, 3, 4, 4)))] == [
        (n, n) for n in range(4)
    ]


@pytest.mark.parametrize("told", [False, True])
def test_a_look_at_one_batch_does_not_put_a_rank_ahead(told):
    dataset = TensorDataset(noise(8, 3, 4, 4), torch.arange(8))
    ranks = [wrap(DataLoader(dataset, 2, sampler=DistributedSampler(dataset, 2, rank))) for rank in range(2)]
    next(iter(ranks[0]))
    for epoch in range(3):
        for loader in ranks * told:
            loader.sampler.set_epoch(epoch)
        assert sorted(label for loader in ranks for _, labels in loader for label in labels.tolist()) == list(range(8))
        assert [loader.sampler.epoch for loader in ranks] == [epoch] * 2


def test_a_palette_image_keeps_its_colours_under_any_key():
    red = Image.new("RGB", (4, 4), "red").convert("P")
    ((_, images),) = wrap([collate([(0, red), (1, red)])], keys=("label", "image"))
    assert images[:, :, 0, 0].tolist() == [[1, 0, 0]] * 2
    with pytest.raises(ValueError, match=r"must be \(B,C,H,W\)"):
        list(wrap([(noise(5, 8, 8), torch.arange(5))]))


@pytest.mark.filterwarnings("ignore")
def test_lightning_validates_and_tells_a_new_loader_its_epoch(folder):
    lightning, sums = pytest.importorskip("lightning"), []

    class Recorder(lightning.LightningModule):
        def train_dataloader(self):
            return wrap(DataLoader(TensorDataset(torch.zeros(2, 3, 4, 4)), 2), K.RandomGaussianNoise(p=1))

        def val_dataloader(self):
            return augtta.ImageLoader(folder, Pipeline(K.Resize((4, 4))), device="cpu")

        def training_step(self, batch):
            sums.append(batch[0].sum().item())

        validation_step = training_step

        def configure_optimizers(self):
            return torch.optim.SGD([torch.zeros(1, requires_grad=True)])

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "num_sanity_val_steps": 0}
    lightning.Trainer(accelerator="cpu", max_epochs=3, reload_dataloaders_every_n_epochs=1, **quiet).fit(Recorder())
    assert (len(set(sums[::2])), len(set(sums[1::2]))) == (3, 1)


class Counting(torch.utils.data.Dataset):
    def __init__(self):
        self.images, self.loaded = noise(23, 3, 8, 8), []

    def __len__(self):
        return 23

    def __getitem__(self, index):
        self.loaded.append(index)
        return self.images[index], index


SAMPLERS = {
    "in order": lambda data: {},
    "shuffled": lambda data: {"shuffle": True},
    "own generator": lambda data: {"shuffle": True, "generator": torch.Generator().manual_seed(1)},
    "weighted": lambda data: {"sampler": torch.utils.data.WeightedRandomSampler(range(1, 24), 23)},
    "distributed": lambda data: {"sampler": DistributedSampler(data, 1, 0)},
    "workers": lambda data: {"shuffle": True, "num_workers": 1, "persistent_workers": True},
}


@pytest.mark.parametrize("kind", SAMPLERS)
def test_resuming_in_mid_epoch_gives_the_rest_of_it(kind):
    data = Counting()
    first, second = (wrap(DataLoader(data, 4, **SAMPLERS[kind](data)), K.RandomCrop((4, 4))) for _ in range(2))
    list(first)
    batches = iter(first)
    next(batches), next(batches)
    state, want = json.loads(json.dumps(first.state_dict())), list(batches)
    torch.manual_seed(99)
    data.loaded.clear()
    second.load_state_dict(state)
    assert second.state_dict() == state
    second.set_epoch(1)  # as Lightning does
    torch.testing.assert_close(list(second), want)
    assert len(data.loaded) <= 15
    assert (len(list(second)), second.pipeline.position) == (6, (2, 6))


def test_resuming_an_iterable_and_at_an_epochs_end():
    batches = list(noise(5, 2, 3, 8, 8))
    first, second = wrap(batches, K.RandomCrop((4, 4))), wrap(batches, K.RandomCrop((4, 4)))
    states, want = zip(*((first.state_dict(), batch) for batch in first), strict=True)
    second.load_state_dict(states[1])
    torch.testing.assert_close(list(second), want[2:])
    second.load_state_dict(states[-1])
    torch.testing.assert_close(list(second), list(first))


def test_an_order_that_cannot_be_drawn_again_is_refused():
    class Unseeded(list):
        def __iter__(self):
            return iter(np.random.default_rng().permutation(23).tolist())

    loader = wrap(DataLoader(Counting(), 8, sampler=Unseeded(range(23))))
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="Unseeded does not give the same order again"):
        list(loader)
    loader.set_epoch(1)
    assert len(list(loader)) == 3


def test_what_is_assigned_takes_effect():
    data = Counting()
    loader = wrap(DataLoader(data, 23, sampler=DistributedSampler(data, 1, 0)), K.RandomCrop((4, 4)))
    ((_, first),) = loader
    loader.pipeline = Pipeline(K.RandomCrop((6, 6)))
    ((images, second),) = loader
    assert (images.shape[2:], torch.equal(first, second)) == ((6, 6), False)
    loader.loader = DataLoader(data, 12, sampler=DistributedSampler(data, 1, 0))
    loader.collate_fn = lambda samples: collate(samples[:2])
    assert ([len(labels) for _, labels in loader], loader.sampler.epoch) == ([2, 2], 2)
    with pytest.raises(ValueError, match="batch_size"):
        loader.batch_size = 3


def test_encoded_files_in_a_reused_buffer(folder):
    paths, buffer, label = sorted(folder.rglob("*.jpg"))[:4], bytearray(), np.zeros(1)

    def batches():
        for number, path in enumerate(paths):
            buffer[:], label[:] = path.read_bytes(), number
            yield [buffer], label

    got = [(images[0], labels.item()) for images, labels in wrap(batches())]
    torch.testing.assert_close(got, [(augtta.read_image(path).flip(2) / 255, n + 0.0) for n, path in enumerate(paths)])
