"""Sources with which laboratories calibrate: half-lives in days, and (keV, photons per decay).

The values are nominal: the usual ones of ENSDF, not checked against it. Lines under 2% are left out, and K X-rays
that no scintillator separates are joined.
"""

_YEAR = 365.25

LABORATORY_SOURCES: dict[str, tuple[float, list[tuple[float, float]]]] = {
    "Ba-133": (
        10.551 * _YEAR,
        [
            (356.01, 0.6205), (81.0, 0.329), (302.85, 0.1834), (383.85, 0.0894), (276.4, 0.0716), (79.61, 0.0265),
            (53.16, 0.0214), (30.85, 0.963), (35.1, 0.226),
        ],
    ),
    "Eu-152": (
        13.517 * _YEAR,
        [
            (121.78, 0.2853), (344.28, 0.2659), (1408.01, 0.2087), (964.06, 0.1451), (1112.08, 0.1367),
            (778.9, 0.1293), (1085.84, 0.1011), (244.7, 0.0755), (867.38, 0.0423), (443.96, 0.0283), (411.12, 0.0224),
            (39.9, 0.585), (45.7, 0.148),
        ],
    ),
    "I-131": (8.0252, [(364.49, 0.815), (636.99, 0.0716), (284.31, 0.0612), (80.19, 0.0262), (29.67, 0.044)]),
    "Lu-177": (6.6443, [(208.37, 0.1041), (112.95, 0.0623), (55.4, 0.044)]),
    "K-40": (1.248e9 * _YEAR, [(1460.82, 0.1066)]),
}  # fmt: skip
