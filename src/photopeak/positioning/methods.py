"""Which class serves each of the methods that `options/positioning.py` names."""

from photopeak.options.positioning import DEFAULT_METHOD, DR_CNNS, OWN_METHOD, TIMM_NETWORKS
from photopeak.positioning.classical.centre_of_mass import CentreOfMass
from photopeak.positioning.classical.centroid import Centroid
from photopeak.positioning.estimator import Estimator

# The most events that a method without a network can use.
ENOUGH_EVENTS = {"com": 10_000, "centroid": 10_000, "knn": 1_000_000, "ml": 1_000_000}


def estimator_class(method: str) -> type[Estimator]:
    """Those that need PyTorch or SciPy load only now."""
    if method == DEFAULT_METHOD:
        from photopeak.positioning.networks.default import Network

        return Network
    if method in (*DR_CNNS, *TIMM_NETWORKS, OWN_METHOD):
        from photopeak.positioning.networks.picture_networks import PictureNetwork

        return PictureNetwork
    if method == "knn":
        from photopeak.positioning.classical.nearest_neighbours import NearestNeighbours

        return NearestNeighbours
    if method == "ml":
        from photopeak.positioning.classical.likelihood import MaximumLikelihood

        return MaximumLikelihood
    formulas: dict[str, type[Estimator]] = {"com": CentreOfMass, "centroid": Centroid}
    return formulas[method]
