"""Does a network trained on light-table events position traced events as well as one trained on traced events?

    python benchmarks/table_against_tracing.py DETECTOR [EVENTS] [MINUTES]

Both networks get the same gamma rays and the same time, and are tested on the same, other, traced events.
"""

import sys

import photopeak


def main(detector, events=400_000, minutes=1.5):
    test, errors = photopeak.simulate(detector, "beam", 100_000, seed=1), {}
    for optics in ("trace", "table"):
        model = photopeak.train(
            detector, photopeak.simulate(detector, "beam", int(events), optics=optics), minutes=float(minutes)
        )
        errors[optics] = photopeak.measure(
            "position", photopeak.position(model, test), threshold_kev=0.39 * test["deposit_kev"].max()
        )["mae_mm"]["mean"]
        print(f"{detector}, trained on --optics {optics}: mean absolute error {errors[optics]:.4f} mm", flush=True)
    print(f"{detector}, table over tracing: {errors['table'] / errors['trace'] - 1:+.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
