"""Sources with which laboratories calibrate: half-lives in days, and (keV, photons per decay).

The values are those of UKAEA's decay_2012 library, as the package actigamma 0.1.5 holds it, except Lu-177's half-life,
which is DDEP's of 2025, second-hand. Lines under 2% are left out, and K-alpha X-rays are joined.
"""

_YEAR = 365.25

LABORATORY_SOURCES: dict[str, tuple[float, list[tuple[float, float]]]] = {
    "Ba-133": (
        10.540 * _YEAR,
        [
            (356.01, 0.6205), (81.0, 0.329), (302.85, 0.1834), (383.85, 0.0894), (276.4, 0.0716), (79.61, 0.0265),
            (53.16, 0.0214), (30.85, 0.9856), (35.0, 0.2296),
        ],
    ),
    "Eu-152": (
        13.525 * _YEAR,
        [
            (121.78, 0.2841), (344.28, 0.2658), (1408.01, 0.2084), (964.08, 0.1449), (1112.08, 0.134),
            (778.9, 0.1296), (1085.84, 0.1013), (244.7, 0.0755), (867.38, 0.0424), (443.96, 0.028), (411.12, 0.0224),
            (39.91, 0.5915), (45.4, 0.1479),
        ],
    ),
    "I-131": (8.0233, [(364.49, 0.812), (636.99, 0.0726), (284.31, 0.0606), (80.19, 0.0261), (29.67, 0.044)]),
    "Lu-177": (6.6443, [(208.37, 0.1038), (112.95, 0.062), (55.36, 0.0438)]),
    "K-40": (1.265e9 * _YEAR, [(1460.82, 0.1066)]),
}  # fmt: skip
