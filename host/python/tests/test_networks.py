"""Small networks of well-known designs, beside ONNX Runtime."""

from typing import Any

import numpy as np
import registry_host as rh
import small_networks as networks
from onnx_models import assert_agree, peer


def images(*shape: int) -> dict[str, Any]:
    return {"image": np.random.default_rng(shape).standard_normal(shape, np.float32)}


def test_resnet_agrees(device: rh.Device, cpu: rh.Device) -> None:
    source = networks.resnet18(networks.random_weights(1), width=4, classes=10)
    model, session = rh.Model(source, device), peer(source)
    for shape in [(2, 3, 33, 64), (1, 3, 96, 96)][: 2 if device.id == cpu.id else 1]:
        assert_agree(model, session, images(*shape), 1e-4)


def test_a_vision_transformer_agrees(device: rh.Device) -> None:
    source = networks.vit(networks.random_weights(2), 48, width=32, heads=2, layers=2, classes=10)
    model, session = rh.Model(source, device), peer(source)
    for batch in (1, 3):
        assert_agree(model, session, images(batch, 3, 48, 48), 1e-4)
    ops = {op for step in model.explain(images(1, 3, 48, 48)).steps for op in step.ops}
    assert {"layer_norm", "gelu", "attention"} <= ops and not {"erf", "softmax"} & ops


def test_a_quantised_decoder_agrees_with_its_cache_on_the_device(device: rh.Device) -> None:
    source = networks.decoder(networks.random_weights(3), 50, 64, 96, heads=4, groups=2, layers=2)
    model, session = rh.Model(source, device), peer(source)
    names = [each.name for each in model.inputs[2:]]
    ours: list[Any] = [np.zeros((1, 2, 0, 16), np.float32)] * len(names)
    theirs, ids = ours, np.array([[7, 3, 41, 12]])
    for total in (4, 5, 6):
        inputs = {"input_ids": ids, "attention_mask": np.ones((1, total), np.int64)}
        found, *ours = model.run(inputs | dict(zip(names, ours, strict=True))).values()
        wanted, *theirs = session.run(None, inputs | dict(zip(names, theirs, strict=True)))
        np.testing.assert_allclose(found.numpy(), wanted, 1e-4, 1e-4)
        assert all(each.device == device and each.shape[2] == total for each in ours)
        ids = wanted[:, -1:].argmax(-1)
    np.testing.assert_allclose(ours[-1].numpy(), theirs[-1], 1e-4, 1e-4)
