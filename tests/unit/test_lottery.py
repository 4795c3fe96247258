import statistics

from tests.support.shop import SECRET
from waitroom_mw.sale.ranks import Lottery


def test_lots_are_drawn_evenly_and_only_by_the_secret():
    ours, guess, count = Lottery([SECRET]), Lottery(["a guess at the secret"]), 20_000
    lots = [ours.lot(number) for number in range(1, count + 1)]
    drawn = sorted(range(count), key=lambda number: ours.rank(lots[number]))
    cells = [0] * 100
    for position, arrival in enumerate(drawn):
        cells[position * 10 // count * 10 + arrival * 10 // count] += 1
    assert sum((it - 200) ** 2 / 200 for it in cells) < 113.5  # chi-squared with 81 degrees, at 1%
    assert abs(statistics.correlation(*([it.rank(lot) for lot in lots] for it in (ours, guess)))) < 0.02
