import copy

import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch import nn
from torch.nn.utils import prune

import augtta
from augtta import EMA, CheckpointKeeper, Ensemble
from tests.images import run_python


def net():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))


def constant(value):
    model = nn.Linear(1, 1, bias=False)
    nn.init.constant_(model.weight, value)
    return model


def train_step(model):
    model(torch.randn(8, 3)).square().mean().backward()
    torch.optim.SGD(model.parameters(), 0.01).step()


def test_ema_equals_timms():
    model = net()
    ema, theirs = EMA(model, 0.9, warmup=False), timm.utils.ModelEmaV3(model, 0.9)
    for _ in range(5):
        train_step(model)
        ema.update()
        theirs.update(model)
    torch.testing.assert_close(ema.module.state_dict(), theirs.module.state_dict())
    assert not ema.train().module.training


def test_warm_up_forgets_the_initial_weights_and_survives_a_restart():
    model = constant(100)
    ema = EMA(model, 0.9999)
    for step in range(50):
        if step == 25:
            ema, saved = EMA(model, 0.9999), safetensors.torch.save(ema.state_dict())
            ema.load_state_dict(safetensors.torch.load(saved))
        model.weight.data.fill_(step)
        ema.update()
    assert ema.module.weight.item() == pytest.approx(0.9 * 49)  # a decay of t / (t + 9) lags by a tenth


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_small_updates_are_not_lost_to_half_precision(dtype):
    model = constant(1).to(dtype)
    ema = EMA(model, 0.9999, warmup=False)
    model.weight.data.fill_(2)
    for _ in range(1000):
        ema.update()
    assert ema(torch.ones(1, dtype=dtype)).item() == pytest.approx(2 - 0.9999**1000, rel=1e-5)


def test_ema_follows_replaced_buffers_and_keeps_infinite_ones():
    model = net()
    model.register_buffer("mask", torch.tensor(-torch.inf))
    ema = EMA(model)
    model.double()[1].running_mean.fill_(3)
    ema.update()
    assert (ema.module[1].running_mean[0], ema.module.mask) == (3, -torch.inf)


def test_ema_under_compile_carries_the_models_transform(tmp_path):
    model = timm.create_model("test_resnet", num_classes=3)
    ema = EMA(torch.compile(model, backend="eager"))
    model.fc.bias.data.fill_(5)
    torch.compile(lambda own: own.update(), backend="eager")(ema)
    assert augtta.TTA(ema).preprocessing.size == (160, 160)
    torch.save(ema.state_dict(), tmp_path / "ema.pt")
    assert augtta.load_model("test_resnet", tmp_path / "ema.pt").fc.bias.tolist() == [5] * 3


def test_ema_and_the_keeper_under_ddp(tmp_path):
    (tmp_path / "train.py").write_text(
        "import torch, augtta\n"
        "torch.distributed.init_process_group('gloo')\n"
        "torch.manual_seed(torch.distributed.get_rank())\n"
        "model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1))\n"
        "ema, keeper = augtta.EMA(model), augtta.CheckpointKeeper('kept', 2)\n"
        "for step in range(4):\n"
        "    model(torch.randn(5, 3)).sum().backward()\n"
        "    torch.optim.SGD(model.parameters(), 0.1).step()\n"
        "    ema.update()\n"
        "    keeper.save(ema, step)\n"
        "torch.save(ema.module.state_dict(), f'{torch.distributed.get_rank()}.pt')\n"
        "torch.distributed.barrier()\n"
        "del model\n"  # gloo may abort at exit while DDP still holds the group
        "torch.distributed.destroy_process_group()\n"
    )
    run_python("train.py", ranks=2, cwd=tmp_path)
    kept = safetensors.torch.load_file(CheckpointKeeper(tmp_path / "kept").paths[0])
    torch.testing.assert_close([torch.load(tmp_path / f"{rank}.pt") for rank in range(2)], [kept, kept])


@pytest.mark.parametrize(("mode", "want"), [("max", [3, 1]), ("min", [0, 4]), (None, [4, 3])])
def test_the_keeper_keeps_the_best_or_latest_and_others_files(tmp_path, mode, want):
    (tmp_path / "step-9.safetensors").write_text("not ours")
    safetensors.torch.save_file({"a": torch.ones(1)}, tmp_path / "step-8.safetensors")
    keeper = CheckpointKeeper(tmp_path, 2, mode or "max")
    for step, score in enumerate([0.1, 0.7, float("nan"), 0.9, 0.3]):
        keeper.save(constant(step), step, score if mode else None)
    assert [member.weight.item() for member in keeper.ensemble(constant(0)).members] == want
    assert len(list(tmp_path.iterdir())) == 4
    with pytest.raises(FileExistsError, match="resume=True"):
        CheckpointKeeper(tmp_path).save(constant(0), 7)
    CheckpointKeeper(tmp_path, 5, mode or "max", resume=True).save(constant(0), 7, 0.5 if mode else None)
    assert len(keeper.paths) == 3


def test_a_failed_save_loses_nothing(tmp_path, monkeypatch):
    keeper = CheckpointKeeper(tmp_path, 1)
    keeper.save(constant(1), 1)

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        keeper.save(constant(2), 2)
    assert list(tmp_path.iterdir()) == keeper.paths == [tmp_path / "step-00000001.safetensors"]


def test_a_uniform_soup_has_mean_weights_and_new_statistics(tmp_path):
    models, batch = [net() for _ in range(3)], torch.randn(50, 3)
    before = copy.deepcopy(models[0].state_dict())
    torch.save({"state_dict": {f"module.{k}": v for k, v in models[2].state_dict().items()}}, tmp_path / "c.pt")
    soup = augtta.uniform_soup(models[0], [models[0], models[1].state_dict(), tmp_path / "c.pt"], [batch])
    torch.testing.assert_close(soup[0].weight, torch.stack([own[0].weight for own in models]).mean(0))
    torch.testing.assert_close(soup[1].running_var, soup[0](batch).var(0))
    torch.testing.assert_close(models[0].state_dict(), before)
    with pytest.raises(ValueError, match="new BatchNorm statistics"):
        augtta.uniform_soup(models[0], models)
    with pytest.raises(ValueError, match="does not fit"):
        augtta.uniform_soup(constant(0), [nn.Linear(2, 1, bias=False)])


def test_a_greedy_soup_leaves_out_what_hurts():
    soup = augtta.greedy_soup(constant(0), list(map(constant, [9, -2, 1, torch.nan])), lambda m: -abs(m.weight.item()))
    assert soup.weight.item() == -0.5


def test_choosing_members():
    members, labels = [constant(n) for n in range(4)], torch.zeros(2, dtype=torch.long)
    right = torch.tensor([[0.1, 0.1], [0.9, 0.4], [0.4, 0.8], [torch.nan, 1]])
    predictions = list(torch.stack([right, 1 - right], 2))
    assert list(Ensemble.greedy(members, predictions, labels).members) == members[1:3]
    assert list(Ensemble.top_k(members, [0.1, 0.5, 0.9, 0.2], 2).members) == [members[2], members[1]]


def test_an_ensemble_by_itself_gives_mean_probabilities():
    a, b, c, x = nn.Linear(3, 4), nn.Linear(3, 4), nn.Linear(3, 4), torch.randn(5, 3)
    got = Ensemble([a, Ensemble([nn.Sequential(b, nn.Softmax(1)), c])])(x)
    torch.testing.assert_close(got, a(x).softmax(1) / 2 + b(x).softmax(1) / 4 + c(x).softmax(1) / 4)


def test_the_keeper_never_trades_a_better_checkpoint_for_a_worse(tmp_path):
    keeper = CheckpointKeeper(tmp_path, 1, "min")
    keeper.save(constant(1), torch.tensor(3), torch.tensor(0.1))
    keeper.save(constant(2), 3, 0.9)
    for other, score in ((keeper, None), (CheckpointKeeper(tmp_path, 1, resume=True), 0.5)):
        with pytest.raises(ValueError, match="keeps the min"):
            other.save(constant(3), 4, score)
    assert augtta.uniform_soup(constant(0), keeper.paths).weight == 1


def test_ema_of_a_model_that_changes():
    model = net()
    twin = copy.deepcopy(ema := EMA(model))
    model[2] = nn.Linear(4, 2)
    ema.update()
    twin.update(model)
    torch.testing.assert_close([ema.module[2].weight, twin.module[2].weight], [model[2].weight] * 2)
    model[2] = nn.Linear(4, 1)
    with pytest.raises(ValueError, match="changed its shape"):
        ema.update()


def test_a_soup_of_a_detector_from_a_training_scripts_checkpoints():
    model = torchvision.models.detection.fcos_resnet50_fpn(weights_backbone=None, min_size=64)
    saved, images = {"model_state_dict": model.state_dict(), "epoch": 1}, [torch.rand(3, 40, 50), torch.rand(3, 50, 40)]
    assert augtta.uniform_soup(model, [saved], [(images, None)]).backbone.body.bn1.running_mean.any()


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
@pytest.mark.parametrize(
    "reparametrised",
    [
        nn.utils.weight_norm,
        nn.utils.parametrizations.weight_norm,
        nn.utils.spectral_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    ],
)
def test_copies_of_a_model_whose_weight_is_computed(reparametrised):
    model = reparametrised(nn.Linear(3, 2))
    train_step(model)
    ema = EMA(model, decay=0)
    train_step(model)
    ema.update()
    x = torch.randn(4, 3)
    want = model.eval()(x)
    torch.testing.assert_close(ema(x), want)
    torch.testing.assert_close(augtta.uniform_soup(model, [model])(x), want)


def test_an_ema_follows_a_transform_that_is_set_later():
    model = timm.create_model("test_resnet")
    ema = EMA(model)
    augtta.set_preprocessing(model, size=64)
    assert augtta.TTA(ema).preprocessing.size == (64, 64)


def test_a_soup_of_state_dicts_that_were_never_copied_is_refused():
    model = constant(1)
    with pytest.raises(ValueError, match="does not copy"):
        augtta.uniform_soup(model, [model.state_dict(), model.state_dict()])


def test_members_with_their_classes_in_different_orders_are_refused(tmp_path):
    members = []
    for order in ("ab", "ba"):
        keeper = CheckpointKeeper(tmp_path / order, classes=list(order))
        keeper.save(timm.create_model("test_resnet", num_classes=2), 0)
        members.append(augtta.load_model("test_resnet", keeper.best))
    with pytest.raises(ValueError, match="different orders"):
        Ensemble(members)


def test_a_greedy_soup_weighs_what_it_keeps_equally():
    soup = augtta.greedy_soup(constant(0), list(map(constant, [1, 2, 9])), lambda _: 0)
    assert soup.weight.item() == 4
