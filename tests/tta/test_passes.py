import copy
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounter

from augtta import TTA, Ensemble, Views, set_preprocessing
from tests.images import run_python
from tests.tta.models import PLAIN, RAW, Calling, brightest, noise, small_net, smooth


def test_running_out_of_memory_shrinks_the_chunk():
    tried = []

    def tight(x):
        tried.append(len(x))
        if len(x) > room:
            raise torch.OutOfMemoryError
        return brightest(x)

    images, room = smooth(5, 40, 50), 7
    tta = TTA(Calling(tight), **PLAIN)
    torch.testing.assert_close(tta(images), TTA(Calling(brightest), **PLAIN)(images))
    tta(images)
    assert [count for count in tried if count > room] == [50, 25, 12]
    room = 0
    with pytest.raises(torch.OutOfMemoryError):
        tta(images)


def test_it_shrinks_on_a_real_gpu(cuda):
    each = torch.cuda.mem_get_info()[1] // 20
    model = Calling(lambda x: (x.new_empty(len(x) * each, dtype=torch.uint8), brightest(x))[1])
    images = smooth(5, 40, 50).to(cuda)
    torch.testing.assert_close(TTA(model, **PLAIN)(images), TTA(Calling(brightest), **PLAIN)(images))


@pytest.mark.parametrize("channels_last", [False, True])
def test_one_graph_serves_all_batch_sizes(monkeypatch, channels_last):
    counter, real = CompileCounter(), torch.compile
    monkeypatch.setattr(torch, "compile", lambda model: real(model, backend=counter))
    net = small_net().to(memory_format=torch.channels_last if channels_last else torch.contiguous_format)
    compiled, plain = (TTA(net, adaptive=0.8, compile=on, batch_size=8, **PLAIN) for on in (True, False))
    for count in (1, 3, 20):
        images = noise(count, 3, 40, 50)
        torch.testing.assert_close(compiled(images), plain(images))
    assert counter.frame_count == 1
    torch.testing.assert_close(pickle.loads(pickle.dumps(compiled))(images), plain(images))


def test_precision():
    net, images, kinds = small_net(), noise(2, 3, 40, 50), []
    net.register_forward_hook(lambda _, x, y: kinds.append(y.dtype))
    torch.testing.assert_close(
        TTA(net, precision=torch.bfloat16, **PLAIN)(images), TTA(net, **PLAIN)(images), atol=0.01, rtol=0
    )
    with torch.autocast("cpu"):
        TTA(net, precision="float32", **PLAIN)(images)
    assert kinds == [torch.bfloat16, torch.float32, torch.float32]


@pytest.mark.parametrize(
    "make",
    [
        lambda: TTA(small_net(), "10crop", **PLAIN),
        lambda: TTA(
            Ensemble([small_net(), small_net()]), "d4", merge="logits", interpolation="bicubic", classes=[1, 2], **PLAIN
        ),
        lambda: TTA(
            nn.Conv2d(3, 2, 3, 2), Views(scales=(1, 1.5), turns=(0, 1)), task="segmentation", window=(32, 64), **RAW
        ),
    ],
)
@pytest.mark.parametrize("floats", [False, True])
def test_export_gives_the_same_outputs(make, floats, tmp_path):
    tta, (example, other) = make(), (torch.rand(2, 2, 3, 40, 50) if floats else noise(2, 2, 3, 40, 50))
    torch.export.save(torch.export.export(tta, (example.clone(),)), tmp_path / "tta.pt2")
    torch.testing.assert_close(
        torch.export.load(tmp_path / "tta.pt2").module()(other.contiguous(memory_format=torch.channels_last)),
        tta(other),
        atol=1e-4,
        rtol=0,
    )


def test_early_exit_cannot_be_exported():
    with pytest.raises(ValueError, match="cannot be exported"):
        torch.export.export(TTA(small_net(), adaptive=True, **PLAIN), (noise(2, 3, 40, 50),))


def test_threads_share_a_model_in_training_mode():
    net, images = small_net().train(), noise(4, 3, 40, 50)
    tta, before = TTA(net, batch_size=2, **PLAIN), copy.deepcopy(net.state_dict())
    want = tta(images)
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(tta, [images] * 12)), [want] * 12)
    torch.testing.assert_close(net.state_dict(), before, atol=0, rtol=0)
    assert net.training


def test_between_a_streams_batches_the_model_is_the_callers():
    net = small_net().train()
    for _ in TTA(net, **PLAIN).stream([noise(2, 3, 40, 50)] * 2):
        assert net.training
        assert torch.is_grad_enabled()


def test_members_get_their_own_size_and_normalisation():
    images = smooth(3, 40, 50)
    members = [
        set_preprocessing(small_net(), **PLAIN),
        set_preprocessing(Calling(nn.Sequential(nn.Flatten(), nn.Linear(192, 5))), size=8, resize=8, mean=0.5, std=0.1),
    ]
    alone = torch.stack([TTA(member, "10crop")(images) for member in members], 1)
    result = TTA(Ensemble(members, [3, 1]), "10crop").predict(images)
    torch.testing.assert_close(result.member_probs, alone)
    torch.testing.assert_close(result.probs, 0.75 * alone[:, 0] + 0.25 * alone[:, 1])
    with pytest.raises(ValueError, match="differ in input size"):
        Ensemble(members)(images)
    with pytest.raises(ValueError, match="the same outputs"):
        TTA(Ensemble([small_net(), Calling()]), **PLAIN)(images)


def test_a_stream_from_a_source_that_reuses_its_memory():
    image, label = torch.empty(1, 3, 4, 4), torch.empty(1)
    tta = TTA(Calling(), "hflip", task="regression", normalized=True)
    results = tta.stream((image.fill_(value), label.fill_(value)) for value in range(4))
    assert [(mean[0, 0].item(), own.item()) for mean, own in results] == [(value, value) for value in range(4)]


def test_a_stream_gives_what_came_before_a_bad_batch():
    stream = TTA(Calling(), **PLAIN).stream([noise(1, 3, 40, 40), noise(2, 3, 40, 40), torch.randn(1, 3, 40, 40)])
    assert [len(next(stream)), len(next(stream))] == [1, 2]
    with pytest.raises(ValueError, match="normalized=True"):
        next(stream)
    with pytest.raises(ValueError, match="batches of images"):
        next(TTA(Calling(), **PLAIN).stream(noise(2, 3, 40, 40)))


def test_one_threads_noise_does_not_reach_another():
    net, images = nn.Sequential(Calling(lambda x: (time.sleep(0.002), x)[1]), small_net()).eval(), noise(1, 3, 40, 50)
    plain, noisy = TTA(net, "center", **PLAIN), TTA(net, "center", noise_samples=2, **PLAIN)
    want = [plain(images), noisy(images)]
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(lambda tta: tta(images), [plain, noisy] * 20)), want * 20)


def test_a_replaced_model_is_the_one_that_runs():
    tta, other, images = TTA(small_net(), **PLAIN), small_net(), noise(1, 3, 40, 50)
    tta.model = other
    torch.testing.assert_close(tta(images), TTA(other, **PLAIN)(images))


def test_a_stream_from_a_data_loader_that_passes_on_reused_memory():
    class Frames(torch.utils.data.IterableDataset):
        def __iter__(self):
            image = torch.empty(1, 3, 4, 4)
            return (image.fill_(value) for value in range(4))

    tta = TTA(Calling(), "hflip", task="regression", normalized=True)
    assert [own[0, 0].item() for own in tta.stream(torch.utils.data.DataLoader(Frames(), None))] == [0, 1, 2, 3]


PRECISION_SCRIPT = """
import torch, augtta
b = torch.backends
def switches():
    operators = b.cuda.matmul, b.cudnn.conv, b.cudnn.rnn, b.mkldnn.matmul
    return [own.fp32_precision for own in operators]
class Watching(torch.nn.Flatten):
    def forward(self, x):
        assert set(switches()) <= {"ieee", "none"}, switches()
        return super().forward(x)
tta = augtta.TTA(Watching(), "center", normalized=True, precision="float32", backend="torch")
for change in (
    lambda: None,
    lambda: torch.set_float32_matmul_precision("high"),
    lambda: setattr(b.cudnn.rnn, "fp32_precision", "ieee"),
    lambda: setattr(b.cuda.matmul, "fp32_precision", "ieee"),
    lambda: setattr(b, "fp32_precision", "tf32"),
):
    change()
    before = switches()
    tta(torch.randn(1, 2, 1, 1))
    print(switches() == before)
"""


def test_float32_is_never_tf32_and_the_callers_switches_come_back():
    assert run_python("-c", PRECISION_SCRIPT).split() == ["True"] * 5  # they cannot all be reset within a process


def test_inside_a_compiled_function():
    tta, images = TTA(small_net(), adaptive=0.8, **PLAIN), noise(2, 3, 40, 50)
    torch.testing.assert_close(torch.compile(lambda x: tta(x) * 2, backend="eager")(images), tta(images) * 2)
