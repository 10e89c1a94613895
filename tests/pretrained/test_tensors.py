import weakref

import torch
from safetensors.torch import load_file

from support.tiny import language_model
from turncue.pretrained.tensors import move_to_disk, save_one_by_one


def test_tensors_are_saved_as_safetensors_reads_them_and_are_not_held(tmp_path):
    shapes, made = {"wide": (3, 5), "scalar": (), "ünïcode": (7,), "last": (2, 2)}, []

    def tensor_of(shape):
        return torch.arange(torch.Size(shape).numel()).reshape(shape[::-1]).t() / 3

    def tensors():
        for shape in shapes.values():
            assert sum(earlier() is not None for earlier in made) <= 1
            made.append(weakref.ref(tensor := tensor_of(shape)))
            yield tensor

    save_one_by_one(shapes, tensors(), torch.bfloat16, tmp_path / "weights")
    expected = {name: tensor_of(shape).bfloat16() for name, shape in shapes.items()}
    torch.testing.assert_close(load_file(tmp_path / "weights"), expected, atol=0, rtol=0)


def test_a_model_on_disk_keeps_its_values_and_ties_and_leaves_no_file(tmp_path):
    model = language_model(tie_word_embeddings=True).bfloat16()
    expected = {name: weight + 1 for name, weight in model.state_dict().items()}
    move_to_disk(model, tmp_path)
    assert not list(tmp_path.iterdir())
    for weight in model.parameters():
        weight.data += 1
    model.save_pretrained(tmp_path)
    torch.testing.assert_close(type(model).from_pretrained(tmp_path).state_dict(), expected, atol=0, rtol=0)
