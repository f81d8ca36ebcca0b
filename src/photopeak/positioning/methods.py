"""The positioning methods by name. Their modules load on first use, since most need PyTorch."""

from importlib import import_module

from photopeak.positioning.estimator import Estimator

DEFAULT, OWN = "network", "own"
# Each one's layers, and whether it has residual connections.
DR_CNNS = {"drcnn5": (5, True), "drcnn10": (10, True), "drcnn20": (20, True), "drcnn10_plain": (10, False)}
TIMM_NETWORKS = (
    *(f"resnet{layers}" for layers in (18, 50, 101)),
    *(f"convnext_{size}" for size in ("tiny", "base", "large")),
    *(f"efficientnet_b{size}" for size in (0, 4, 7)),
)
_HOMES = {
    DEFAULT: "networks.network.Network",
    "com": "classical.centre_of_mass.CentreOfMass",
    "centroid": "classical.centroid.Centroid",
    "knn": "classical.nearest_neighbours.NearestNeighbours",
    "ml": "classical.likelihood.MaximumLikelihood",
    **dict.fromkeys((*DR_CNNS, *TIMM_NETWORKS, OWN), "networks.picture_networks.PictureNetwork"),
}
METHODS = [name for name in _HOMES if name != OWN]
# The most events that a method without a network can use.
ENOUGH_EVENTS = {"com": 10_000, "centroid": 10_000, "knn": 1_000_000, "ml": 1_000_000}


def estimator_class(method: str) -> type[Estimator]:
    module, name = _HOMES[method].rsplit(".", 1)
    return getattr(import_module(f"photopeak.positioning.{module}"), name)
