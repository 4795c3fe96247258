"""A crowd at the real state machine, with the real pacing, on a virtual clock."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from waitroom_mw.queue import pacing
from waitroom_mw.queue.document import Document
from waitroom_mw.queue.machine import Machine
from waitroom_mw.queue.protocol import Ask, Call, End, Gone, Intent, Pass, Reason, Result, Wait
from waitroom_mw.queue.settings import Settings
from waitroom_mw.queue.view import View
from waitroom_mw.runtime.clock import ManualClock
from waitroom_mw.simulator.crowd import Crowd, Visitor
from waitroom_mw.simulator.report import Recorder, Report
from waitroom_mw.simulator.scenario import Ranking, Scenario, Steering

TICKS = 10  # a second; what falls due within one tick goes in one call
START = 1_800_000_000  # any fixed time makes runs repeatable


@dataclass(slots=True)
class _Browser:
    visitor: Visitor
    id: str
    rank: int
    order: int = 0
    done_at: float | None = None
    """Known from admission on. The simulation's lag comes on top."""


def simulate(
    crowd: Crowd,
    settings: Settings,
    progress: Callable[[int], None] = lambda left: None,
    scenario: Scenario | None = None,
) -> Report:
    """`progress` is told, each virtual second, how many visitors have left the line so far."""
    return Simulation(crowd, settings, scenario or Scenario()).run(progress)


class Simulation:
    def __init__(self, crowd: Crowd, settings: Settings, scenario: Scenario) -> None:
        if scenario.opens_in:
            settings = settings.changed({"opens_at": START + scenario.opens_in})
        self._settings, self._document, self._scenario = settings, Document(settings), scenario
        self._machine, self._view = Machine(), View(ManualClock())
        self._recorder = Recorder(crowd.visitors)
        self._coming = iter(crowd)
        self._next = next(self._coming, None)
        self._due: defaultdict[int, list[_Browser]] = defaultdict(list)
        self._tick = 0
        self._steering = Steering(scenario, settings.capacity)
        self._ranking = Ranking(scenario, self._machine, crowd.seed)
        self._lag = 0.0  # how far a slow app has set back all who are inside

    @property
    def _now(self) -> float:
        return self._tick / TICKS

    @property
    def _is_open(self) -> bool:
        return self._now >= (self._scenario.opens_in or 0)

    def run(self, progress: Callable[[int], None]) -> Report:
        counts = self._recorder.counts
        while (self._next or self._due) and self._now < self._scenario.until:
            self._tick += 1
            turns = [(it, step) for it in self._awake() if (step := self._step(it))]
            if turns or self._tick % TICKS == 0:
                answers = self._call([step for _, step in turns])
                for (browser, _), answer in zip(turns, answers, strict=True):
                    self._hear(browser, answer)
            if self._tick % TICKS == 0:
                self._second()
                progress(counts["admitted"] + counts["gave_up"] + counts["turned_away"])
        return self._recorder.report()

    def _second(self) -> None:
        seen, app, now = self._view.snapshot, self._scenario.app, self._now
        if app:
            self._lag += 1 - 1 / app.slowing(seen.active, now)
            self._recorder.answered_in(app.latency_with(seen.active, now), app.latency)
        self._recorder.second(now, seen.waiting, seen.active, self._settings.capacity, self._is_open)
        if (capacity := self._steering.capacity(seen.active, now)) != self._settings.capacity:
            self._settings = self._settings.changed({"capacity": capacity})
            self._document = Document(self._settings)

    def _awake(self) -> list[_Browser]:
        browsers = self._due.pop(self._tick, [])
        while self._next and self._next.arrives < self._now:
            self._next.member, rank = self._ranking.newcomer(self._now)
            browsers.append(_Browser(self._next, str(self._next.number), rank))
            self._next = next(self._coming, None)
        return browsers

    def _step(self, browser: _Browser) -> Ask | End | None:
        """What the browser sends now. None closes it for good."""
        visitor, counts = browser.visitor, self._recorder.counts
        if browser.done_at is not None:
            if self._now < browser.done_at + self._lag:
                return Ask(browser.id, Intent.ACT, browser.order)
            counts["completed"] += visitor.completes
            return End(browser.id, Reason.COMPLETED) if visitor.completes else None
        if not browser.order:
            return Ask(browser.id, Intent.JOIN, rank=browser.rank)
        if self._now >= visitor.gives_up:
            self._recorder.left_the_line("gave_up", self._now)
            return None
        counts["polls"] += 1
        return Ask(browser.id, Intent.POLL, browser.order, browser.rank)

    def _call(self, operations: list[Ask | End]) -> list[Result]:
        view = self._view
        limits = pacing.limits(
            self._document, START + self._now, view.snapshot.waiting, view.estimator.outflow
        )
        call = Call(limits, view.memory(revision=0), spare_epoch=1, operations=operations)
        reply = self._machine.run(call, (START * TICKS + self._tick) * 1_000_000 // TICKS)
        view.update(reply, self._settings)
        return reply.results or []

    def _hear(self, browser: _Browser, answer: Result) -> None:
        recorder, now = self._recorder, self._now
        if isinstance(answer, Pass):
            if browser.done_at is None:
                browser.order, browser.done_at = answer.order, now - self._lag + browser.visitor.stay
                recorder.admitted(browser.visitor, now)
            beat = pacing.heartbeat_ttl(self._settings, self._view.snapshot.idle_timeout)
            self._wake(browser, min(beat, browser.done_at + self._lag - now))
        elif isinstance(answer, Wait):
            browser.order = answer.order
            if self._is_open:
                recorder.told(browser.visitor, now, self._view.estimator.eta(answer.position))
            self._wake(browser, answer.ttl / 1000)
        elif browser.done_at is None:
            recorder.left_the_line("turned_away", now)
        elif isinstance(answer, Gone) and answer.reason == Reason.EXPIRED:
            recorder.counts["cut_off"] += 1
            recorder.counts["completed"] -= now >= browser.done_at + self._lag

    def _wake(self, browser: _Browser, seconds: float) -> None:
        self._due[self._tick + max(1, round(seconds * TICKS))].append(browser)
