"""Telling whether a file or a folder holds the data set that a preset names."""

import re
from pathlib import Path

from sequoia_like.core.results.results import Results

_CLASSES = {
    "cifar10": "airplane automobile bird cat deer dog frog horse ship truck",
    "cifar100": """
        apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus
        butterfly camel can castle caterpillar cattle chair chimpanzee clock cloud cockroach couch
        crab crocodile cup dinosaur dolphin elephant flatfish forest fox girl hamster house kangaroo
        keyboard lamp lawn_mower leopard lion lizard lobster man maple_tree motorcycle mountain
        mouse mushroom oak_tree orange orchid otter palm_tree pear pickup_truck pine_tree plain
        plate poppy porcupine possum rabbit raccoon ray road rocket rose sea seal shark shrew skunk
        skyscraper snail snake spider squirrel streetcar sunflower sweet_pepper table tank telephone
        television tiger tractor train trout tulip turtle wardrobe whale willow_tree wolf woman worm
    """,
}


def why_taken_for(dataset: str, results: Results) -> str | None:
    """The sign that a run's own data is `dataset`, if there is one. Sizes alone are no sign."""
    labels = {str(label) for label in results.labels or ()}
    if not labels:
        return None
    if labels <= {*_CLASSES.get(dataset, "").split()}:
        return "the names of its classes"
    given = Path(str(results.config.get("dataset"))).stem
    name, wanted = (re.sub("[^a-z0-9]", "", each.lower()) for each in (given, dataset))
    has_other_classes = dataset in _CLASSES and not all(map(str.isdigit, labels))
    return "its name" if name == wanted and not has_other_classes else None
