"""Whether `chance` comes true, over many simulated sales. It measures no time."""

from collections import Counter

from waitroom_mw import Settings
from waitroom_mw.simulator import Crowd, simulate

CHANCES = ("likely", "uncertain", "unlikely")
SALES = {  # seeds, stock, capacity, and the crowd
    "500 for 5,000": (3, 500, 100, {"visitors": 5000, "arrival": 20, "stay": 10}),
    "100 for 600": (12, 100, 20, {"visitors": 600}),
    "100 for 220, barely too few": (12, 100, 20, {"visitors": 220}),
    "10 for 100, with more slots than units": (30, 10, 50, {"visitors": 100, "arrival": 5}),
    "all buy, and nobody gives up": (12, 100, 20, {"visitors": 300, "complete": 1, "give_up": 0}),
    "one in four buys": (12, 50, 30, {"visitors": 600, "complete": 0.25}),
    "60% give up, early": (12, 100, 20, {"visitors": 600, "give_up": 0.6, "patience": (5, 60)}),
    "60% give up, late": (12, 100, 20, {"visitors": 600, "give_up": 0.6, "patience": (60, 120)}),
}


def run(bench):
    print(f"| sale | seeds | {' | '.join(CHANCES)} |\n|---|--:|--:|--:|--:|")
    for name, (seeds, stock, capacity, crowd) in SALES.items():
        told, served = Counter(), Counter()
        for seed in range(seeds):
            people = Crowd(**{"arrival": 20, "stay": 15, "patience": (10, 300), **crowd}, seed=seed)
            sale = simulate(people, Settings(capacity=capacity, stock=stock)).sale
            assert sale.sold <= stock
            told.update(sale.told)
            served.update(sale.served)
        shares = (f"{served[it] / told[it]:.1%} of {told[it]:,}" if told[it] else "nobody" for it in CHANCES)
        print(f"| {name} | {seeds} | {' | '.join(shares)} |", flush=True)
