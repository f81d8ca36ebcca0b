"""Chemical formulas."""

from functools import cache

from photopeak._core.errors import InputError

HEAVIEST = 92


@cache
def mass_fractions(formula: str, key: str = "formula") -> dict[int, float]:
    """Mass fraction by atomic number, for a formula such as Lu1.8Y0.2SiO5."""
    import periodictable  # slow to import

    fractions: dict[int, float] = {}
    try:
        for atom, fraction in periodictable.formula(formula).mass_fraction.items():
            fractions[atom.number] = fractions.get(atom.number, 0.0) + fraction
    except Exception:  # the parser raises its own types, ValueError and ZeroDivisionError
        fractions = {}
    if not fractions or not all(1 <= z <= HEAVIEST for z in fractions):
        raise InputError(f"{key}: '{formula}' is no formula of the elements H to U. Write it like Bi4Ge3O12.")
    return fractions
