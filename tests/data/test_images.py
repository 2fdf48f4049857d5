import io
import unicodedata

import numpy as np
import pytest
import torch
from PIL import Image

from proattention._data import doubt_labels
from proattention._data.images import (
    Unreadable,
    looks_like_images,
    match_image_labels,
    open_image,
    read_images,
)

RED, WHITE = (200, 30, 30), (255, 255, 255)


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (6, 4), RED).save(folder / name, "PNG")
    return folder


def listed(source, **options):
    """Each readable image's name and label."""
    images = read_images(source, **options)
    for example in images.dataset.examples:
        open_image(images.source(example), 3)
    return [(example.texts[0], example.label) for example in images.dataset.examples]


@pytest.mark.parametrize(
    ("image", "name", "colour"),
    [
        (Image.new("L", (6, 4), 90), "grey.jpg", (90, 90, 90)),
        (Image.new("I;16", (6, 4), 90 * 257), "deep.png", (90, 90, 90)),
        (Image.new("F", (6, 4), 0.2), "float.tif", (51, 51, 51)),
        (Image.new("1", (6, 4), 1), "bits.bmp", WHITE),
        (Image.new("RGBA", (6, 4), (*RED, 255)), "opaque.png", RED),
        (Image.new("RGBA", (6, 4), (0, 0, 0, 0)), "clear.png", WHITE),
        (Image.new("LA", (6, 4), (0, 128)), "half.png", (127, 127, 127)),
        (Image.new("RGB", (6, 4), RED).convert("CMYK"), "print.jpg", RED),
        (Image.new("RGB", (6, 4), RED).quantize(), "palette.gif", RED),
    ],
)
def test_every_colour_mode_reads_as_it_looks(tmp_path, image, name, colour):
    image.save(tmp_path / name)
    assert open_image(tmp_path / name, 3).getpixel((2, 2)) == pytest.approx(colour, abs=2)
    assert open_image(tmp_path / name, 1).mode == "L"


def test_a_photo_taken_sideways_is_turned_upright(tmp_path):
    upright = Image.fromarray(np.arange(72, dtype=np.uint8).reshape(6, 4, 3))
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    assert open_image(tmp_path / "turned.png", 3).tobytes() == upright.tobytes()


def encoded(kind, size=(64, 64)):
    file = io.BytesIO()
    Image.effect_noise(size, 60).save(file, kind)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "no such file"),
        (b"", "known format"),
        (b"<html>Not found</html>", "known format"),
        (encoded("EPS"), "known format"),
        (encoded("JPEG")[:900], "cut short"),
        (encoded("PNG")[:900], "cut short"),
        (encoded("PNG", (1, 500)), "times as long"),
        (b"P5 12000 12000 255 ", "pixels"),
        (b"P5 90000 90000 255 ", "pixels"),
    ],
    ids=range(9),
)
def test_a_bad_file_says_what_is_wrong_with_it(tmp_path, content, reason):
    if content is not None:
        (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(Unreadable, match=reason):
        open_image(tmp_path / "bad.jpg", 3)


def test_a_tiff_whose_offset_is_a_fraction_is_damaged(tmp_path):
    Image.new("I;16", (8, 8)).save(path := tmp_path / "bad.tif")
    offsets, as_fraction = b"\x11\x01\x04\x00", b"\x11\x01\x05\x00"  # a tag, and its type
    content = path.read_bytes()
    path.write_bytes(content.replace(offsets, as_fraction) + bytes(range(1, 99)))
    with pytest.raises(Unreadable, match="damaged"):
        open_image(path, 3)


def test_class_folders_at_any_depth_without_the_systems_litter(tmp_path):
    write(tmp_path, "dog/b.JPG", "cat/more/a.png", "cat/._a.png", "__MACOSX/cat/a.png", "loose.png")
    (tmp_path / "cat" / "Thumbs.db").write_bytes(b"\0")
    assert looks_like_images(tmp_path)
    assert listed(tmp_path) == [("cat/more/a.png", "cat"), ("dog/b.JPG", "dog")]
    assert "1 file(s) that lie outside" in read_images(tmp_path).dataset.warnings[0]


def test_splits_are_not_taken_for_classes(tmp_path):
    write(tmp_path, "train/cat/a.png", "val/dog/b.png")
    assert listed(tmp_path) == [("dog/b.png", "dog")]
    assert listed(tmp_path, split="train") == [("cat/a.png", "cat")]


@pytest.mark.parametrize(
    "text",
    [
        "file,label,name\nimages/é.png,0,cat\nimages/b.png,1,dog\n",
        "\ufeffLabel;Photo\r\n0;images/é.png\r\n1;images\\b.png\r\n",
        "images/é.png,0\nimages/b.png,1\n",
    ],
)
def test_a_table_names_files_beside_it(tmp_path, text):
    write(tmp_path, unicodedata.normalize("NFD", "images/é.png"), "images/b.png")
    (tmp_path / "list.csv").write_bytes(text.encode())
    for source in (tmp_path / "list.csv", tmp_path):
        assert looks_like_images(source)
        assert [label for _, label in listed(source)] == ["0", "1"]


def test_texts_are_not_taken_for_images(tmp_path):
    (tmp_path / "rows.csv").write_text("text,label\nsee cat.jpg,1\ngood,1\nbad,0\n")
    for data in (tmp_path, tmp_path / "rows.csv", "no/such", [("good", 1), ("bad", 0)], iter([])):
        assert not looks_like_images(data)


PIXELS = torch.randint(256, (2, 3, 5, 4), dtype=torch.uint8)
ARRAYS = PIXELS.permute(0, 2, 3, 1).numpy()


@pytest.mark.parametrize(
    "data",
    [
        (PIXELS / 255, torch.tensor([1, 0])),
        (ARRAYS, np.array([1, 0])),
        (list(PIXELS), [1, 0]),
        [(PIXELS[0], 1), (PIXELS[1], 0)],
        [{"img": array, "label": label} for array, label in zip(ARRAYS, (1, 0), strict=True)],
        torch.utils.data.TensorDataset(PIXELS, torch.tensor([1, 0])),
    ],
    ids=range(6),
)
def test_python_objects_read_alike(data):
    assert looks_like_images(data)
    images = read_images(data)
    first, _ = images.dataset.examples
    assert first.label == "1"
    assert torch.equal(open_image(images.source(first), 3), PIXELS[0] / 255)


def test_a_hugging_face_data_set_brings_its_class_names():
    import datasets

    features = datasets.Features(
        image=datasets.Image(), label=datasets.ClassLabel(names=["a", "b"])
    )
    columns = {"image": [Image.fromarray(array) for array in ARRAYS], "label": [1, 0]}
    assert listed(datasets.Dataset.from_dict(columns, features)) == [("#1", "b"), ("#2", "a")]


def test_pixels_that_were_normalised_already_are_refused():
    with pytest.raises(ValueError, match="normalise inside the model"):
        open_image(torch.randn(3, 4, 4), 3)


@pytest.mark.parametrize(
    ("labels", "targets"),
    [
        (["goldfish", "Tinca_tinca", "hen"], (1, 0, 2)),
        (["n01443537", "n01440764", "n01514859"], (1, 0, 2)),
    ],
)
def test_imagenet_classes_match_by_a_synonym_or_by_wordnet_order(labels, targets):
    classes = ["tench, Tinca tinca", "goldfish, Carassius auratus", "hen"]
    dataset = read_images([(PIXELS[0], label) for label in labels]).dataset
    assert match_image_labels(dataset, classes, None).targets == targets


def test_a_model_that_names_its_classes_by_wordnet_keeps_its_own_order():
    classes = ["n01443537", "n01440764"]
    dataset = read_images([(PIXELS[0], label) for label in classes]).dataset
    assert match_image_labels(dataset, classes, None).targets == (0, 1)


def test_mistakes_among_many_rare_classes_are_not_called_another_label_order():
    dataset = read_images([(PIXELS[0], label) for label in range(40)]).dataset
    match = match_image_labels(dataset, [str(number) for number in range(80)], None)
    assert doubt_labels(match, range(40), [*range(25), *range(50, 65)]) is None
