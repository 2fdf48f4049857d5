"""Hugging Face and timm models: what is attacked must be exactly what the user's pipeline runs."""

import csv
import json
import pickle
from importlib.resources import files

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import proattention as pa
from proattention._models.preparation import prepare_for
from proattention._runs.request import Request
from proattention._runs.task import Meter
from proattention._tasks.registry import open_task
from proattention.cli import main
from tests.evaluation import fakes as text_fakes
from tests.evaluation.image import fakes

PHOTO = Image.fromarray(np.random.default_rng(0).integers(256, size=(45, 70, 3), dtype=np.uint8))
SMALL = {"height": 8, "width": 8}


def vit(channels=3):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 8, "patch_size": 4}
    layers = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_channels": channels}
    config = transformers.ViTConfig(id2label=dict(enumerate(fakes.COLOURS)), **sizes, **layers)
    return transformers.ViTForImageClassification(config)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViT", {"size": SMALL, "image_mean": [0.1, 0.5, 0.7], "image_std": [0.2, 0.3, 0.4]}),
        ("Bit", {"size": {"shortest_edge": 10}, "crop_size": SMALL}),
        ("MobileViT", {"size": {"shortest_edge": 10}, "crop_size": SMALL}),  # blue first
        ("EfficientNet", {"size": SMALL, "rescale_offset": True}),  # normalises twice
    ],
)
def test_resizing_and_then_normalising_is_what_the_processor_does(kind, settings):
    processor = getattr(transformers, f"{kind}ImageProcessorPil")(**settings)
    preparation = prepare_for(vit(), processor, None)
    pixels = preparation.pixels(PHOTO)
    assert 0 <= pixels.min() < pixels.max() <= 1
    expected = processor(PHOTO, return_tensors="pt")["pixel_values"]
    torch.testing.assert_close(preparation.normalisation(pixels[None]), expected)


def test_a_processor_that_leaves_sizes_unequal_still_gives_one_size():
    loose = transformers.BitImageProcessorPil(size={"shortest_edge": 8}, do_center_crop=False)
    assert prepare_for(vit(), loose, None).pixels(PHOTO).shape == (3, 8, 8)
    idle = transformers.ViTImageProcessorPil(do_resize=False)
    assert prepare_for(vit(), idle, 8).pixels(PHOTO).shape == (3, 8, 8)


def test_a_grey_model_in_half_precision_is_given_grey_images(tmp_path):
    processor = transformers.ViTImageProcessorPil(size=SMALL, image_mean=0.5, image_std=0.5)
    data = fakes.write_folders(tmp_path)
    report = fakes.evaluate("corruptions", data, vit(1).bfloat16(), processor=processor)
    assert report.settings["image_shape"] == [1, 8, 8]


@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "deit_tiny_distilled_patch16_224"])
def test_a_timm_model_is_prepared_as_timm_does(name):
    timm = pytest.importorskip("timm")  # needs an environment of its own
    model = timm.create_model(name, depth=1, num_classes=3)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    preparation = prepare_for(model, None, None)
    prepared = preparation.normalisation(preparation.pixels(PHOTO)[None])
    torch.testing.assert_close(prepared[0], transform(PHOTO))
    label = int(model.eval()(prepared).argmax())
    report = pa.evaluate(model, [(PHOTO, label)], epsilon="64/255", progress=False)
    assert (report.accuracy("clean", "plain"), report.accuracy("worst")) == (1, 0)


def test_a_timm_model_is_loaded_by_name(tmp_path):
    timm = pytest.importorskip("timm")
    model = timm.create_model("test_vit", num_classes=3).eval()
    timm.models.save_for_hf(
        model, tmp_path, {"label_names": fakes.COLOURS}, safe_serialization=True
    )
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    label = fakes.COLOURS[model(transform(PHOTO)[None]).argmax()]
    report = pa.evaluate(tmp_path, [(PHOTO, label)], epsilon="64/255", progress=False)
    assert (report.accuracy("clean", "plain"), report.accuracy("worst")) == (1, 0)


def test_the_work_can_be_sent_to_a_clusters_workers():
    processor = transformers.ViTImageProcessorPil(size=SMALL)
    options = {"processor": processor, "epsilon": 0.5}
    asked = Request(vit(), fakes.photos(2), "fgsm", "scrambled", batch_size=1, options=options)
    with open_task(asked) as task:
        here = task.executor, [task.case(0)]
        there = pickle.loads(pickle.dumps(here))
        records = [list(work(cases, 1, Meter(), lambda: None)) for work, cases in (here, there)]
    assert records[0] == records[1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for name in ("vit", "bare"):
        vit().save_pretrained(folder / name)
    transformers.ViTImageProcessorPil(size=SMALL).save_pretrained(folder / "vit")
    text_fakes.save(text_fakes.classifier(), folder / "bert")
    text_fakes.write_reviews(folder / "reviews.jsonl", 2)
    fakes.write_folders(folder / "photos")
    (folder / "gone.csv").write_text("file,label\na.png,red\n")
    return folder


@pytest.fixture
def run(folder, capsys, monkeypatch):
    monkeypatch.chdir(folder)

    def run(line):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main(line.split())
        return stopped.value.code, *capsys.readouterr()

    return run


def test_the_command_recognises_images(run, folder):
    flags = "--attack pgd --attack-steps 2 --epsilon 64/255 --epsilon 0.5 --limit 4 --out run"
    status, out, err = run(f"evaluate vit photos {flags}")
    report = json.loads((folder / "run" / "report.json").read_text())
    assert status == 0
    assert "9 images in 3 class folders" in err
    assert "worst at 64/255" in out
    assert report["headline"] in " ".join(out.split())
    assert {row["attack"] for row in report["results"]} == {"clean", "pgd", "pgd/transfer", "worst"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("vit photos --max-words-changed 0.1", "--max-words-changed is for text"),
        ("vit photos --wordnet bundled", "--wordnet is for text"),
        ("bert reviews.jsonl --epsilon 4/255", "--epsilon is for images"),
        ("bert photos", "the data is images, but the model reads text"),
        ("vit reviews.jsonl", "The model reads images"),
        ("vit nowhere", "no such file or folder"),
        ("vit photos/red", "No class folder holds an image"),
        ("vit photos/red/0.png", "This is one image"),
        ("vit gone.csv", "No image can be read"),
        ("./nowhere photos", "cannot load the image classifier"),
        ("bare photos", "--processor"),
        ("vit photos --image-size 16", "leave out --image-size"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(run, arguments, message):
    status, out, err = run(f"evaluate {arguments}")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_every_bundled_photo_is_readable_and_credited():
    photos = files("proattention.cli") / "bundled" / "photos.csv"
    rows = list(csv.DictReader(photos.read_text(encoding="utf-8").splitlines()))
    report = fakes.evaluate("none", photos, image_size=8, label_map={r["label"]: 0 for r in rows})
    assert report.settings["data"]["evaluated"] == len(rows) == 8
    assert all(row["author"] and "flickr.com" in row["source"] for row in rows)


@pytest.mark.hub
def test_the_demo_breaks_a_real_vision_transformer(run):
    status, _, _ = run("demo --images --limit 1 --out demo")
    report = pa.Report.load("demo")
    assert (status, report.accuracy("clean", "plain"), report.accuracy("worst")) == (0, 1, 0)
