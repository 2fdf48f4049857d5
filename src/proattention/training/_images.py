"""Training data of labelled images. Methods see pixels from 0 to 1, before normalisation."""

import os
from collections.abc import Sequence
from dataclasses import asdict

import torch

from .._data.images import read_images
from .._data.images.pixels import import_pillow
from .._models.preparation import prepare_for
from .._support.errors import InputError
from .._support.files import expanded
from .._support.pretrained import load_image_processor
from .._tasks.image.sample import about_unreadable, draw_sample
from ._models import ModelSource, open_model
from ._plan import TrainingRequest
from ._training_data import Inputs, TrainingData, TrainRow


def open_training_data(request: TrainingRequest, source: ModelSource) -> TrainingData:
    import_pillow()
    option = request.options.get
    images = read_images(request.data, **request.reading("file_column"))
    processor = option("processor", source.name)
    if processor == "":
        raise InputError("this model was not loaded from anywhere, so pass its processor too")
    if isinstance(processor, (str, os.PathLike)):
        processor = load_image_processor(expanded(processor))
    model, match = open_model(source, images.dataset, option("label_map"), request.new_head)
    preparation = prepare_for(model, processor, option("image_size"))
    drawn = draw_sample(images, match, preparation, request.limit, request.schedule.seed)
    rows = [TrainRow(position, match.targets[index]) for position, index in enumerate(drawn.chosen)]
    normalisation = preparation.normalisation
    assert normalisation is not None

    def collate(positions: Sequence[int]) -> Inputs:
        return {"pixel_values": torch.stack([drawn.case(each).pixels for each in positions])}

    def normalise(inputs: Inputs) -> Inputs:
        return {"pixel_values": normalisation(inputs["pixel_values"])}

    identity = {
        "preparation": {"size": preparation.size, **asdict(normalisation)},
        "examples": drawn.digest,
    }
    warnings = [*match.dataset.warnings, *about_unreadable(drawn.unreadable)]
    return TrainingData(
        model, processor, match, rows, collate, lambda _: 1, identity, warnings, normalise
    )
