import random

from waitroom_mw.queue import zset


def test_a_set_of_many_pages_agrees_with_a_sorted_list(monkeypatch):
    monkeypatch.setattr(zset, "PAGE", 4)
    chance, ours, plain = random.Random(1), zset.ZSet(), {}
    for step in range(6000):
        member, score = f"m{chance.randrange(60)}", chance.choice([-(2**52), 0, 2**52]) + chance.randrange(9)
        if step % 2500 == 0:
            ours.clear()
            plain.clear()
        elif chance.random() < (0.8 if step % 400 < 200 else 0.1):
            ours.add(member, score)
            plain[member] = score
        else:
            assert ours.remove(member) == (plain.pop(member, None) is not None)
        expected = sorted((score, member) for member, score in plain.items())
        start, stop = chance.randrange(60), chance.randrange(60)
        assert len(ours) == len(expected)
        assert ours.range(start, stop) == expected[start:stop]
        assert ours.count(score) == sum(each <= score for each, _ in expected)
        assert ours.score(member) == plain.get(member)
        assert ours.rank(member) == (expected.index((score, member)) if member in plain else None)
