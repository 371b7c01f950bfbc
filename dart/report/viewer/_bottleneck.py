"""Which part holds a run back, and the setting that lifts it.

Each check looks for the mark that one cause leaves. They are tried in order, since a cause early
in the list also lengthens the phases that the later ones look at.
"""

from typing import NamedTuple

from dart.report.viewer._source import Contents, Page
from dart.report.viewer._time_spent import TimeSpent

_NOTICEABLE = 0.2
"""The share of unused slots, or of time that is spent waiting, from which that is evidence."""
_FULL = 0.7
"""A resource counts as used up if this share of it is in use on average."""
_LONG_OUTAGE = 0.3
_MANY_FAULTS = 0.3
_LEARNER_MATTERS = 0.3
_LEARNER_TAKES_TURNS = 0.5
_LEARNER_NEVER_RESTS = 0.9
_LOOP_BUSY = 0.6
_MOSTLY_IDLE = 0.6
_MUCH_UNEXPLAINED = 0.4
_MANY_UNUSED = 0.4
_STARTING = ("queued", "booting", "setting up", "closing")
_SUSPECTS = {
    "generation": ("generating",),
    "boots": _STARTING,
    "environment": ("settling",),
    "agent": ("agent",),
    "scoring": ("scoring",),
    "faults": ("fault",),
    "waiting": ("waiting",),
}
_PHRASES = {
    "generation": ("The model server is", "goes on generating its replies"),
    "boots": ("Starting environments is", "goes on booting, setting up and closing"),
    "environment": ("The environment is", "goes on acting and settling"),
    "agent": ("The agent is", "goes on its own code and tools"),
    "scoring": ("Scoring is", "goes on scoring"),
    "faults": ("Faults are", "is lost to them"),
}
_SEE_FAULTS = "The causes are under Faults."


class Verdict(NamedTuple):
    """What the banner says."""

    cause: str
    sentence: str
    advice: str = ""


def bottleneck_page(contents: Contents, spent: TimeSpent | None) -> Page:
    """The verdict, and the shares of time that it rests on."""
    if spent is None:
        verdict = _cannot_tell("no episode has ended yet")
        return verdict._asdict() | {"shares": [], "slots": 0}
    verdict = _Evidence(contents, spent).verdict()
    notes = [verdict.advice]
    if spent.warmup:
        notes.append(f"The warm-up has taken {spent.warmup:.0%} of the time.")
    if spent.down >= 0.01 and verdict.cause != "outage":
        notes.append(f"Outages have taken {spent.down:.0%} of the time.")
    return verdict._asdict() | {
        "advice": " ".join(filter(None, notes)),
        "shares": [*spent.shares.items()],
        "slots": spent.slots,
        "training": spent.training or None,
        "was_resumed": len(contents.log.starts) > 1,
    }


def _cannot_tell(reason: str, advice: str = "") -> Verdict:
    return Verdict("unknown", f"dart cannot tell the bottleneck: {reason}.", advice)


class _Evidence:
    """The checks. Time in an outage is left out of the shares that they compare."""

    def __init__(self, contents: Contents, spent: TimeSpent) -> None:
        self._contents = contents
        self._setting = contents.setting
        self._spent = spent
        self._up = max(1 - spent.down, 0.01)
        """The share of the time without an outage."""
        self._idle = spent.shares["idle"] / self._up
        """The free share of the most slots that were ever in use at once."""
        self._running = spent.slots * (1 - self._idle)
        """The mean number of episodes under way."""
        self._unused = max(1 - self._running / spent.allowed, 0)
        """The free share of all slots that are allowed, even those that no episode ever took."""
        self._costs = {
            suspect: spent.at_once(*phases) / spent.slots / self._up
            for suspect, phases in _SUSPECTS.items()
        }
        """Each suspect's share of the same slots as `_idle`."""
        self._longest = max(self._costs, key=self._costs.__getitem__)

    def verdict(self) -> Verdict:
        """The first cause that has left its mark, or else the longest phase."""
        return (
            self._outage()
            or self._nothing_scored()
            or self._learner()
            or self._event_loop()
            or self._under_way()
            or self._pruned()
            or self._final_reward()
            or self._model_slots()
            or self._queue_to_boot()
            or self._quota()
            or self._longest_phase()
        )

    def _outage(self) -> Verdict | None:
        outage = self._spent.longest_outage
        if outage is None or self._spent.down < _LONG_OUTAGE:
            return None
        sentence = (
            f"An outage is the bottleneck: the run was paused for {self._spent.down:.0%} of the "
            f"time, and longest for the {outage.boundary}."
        )
        return Verdict("outage", sentence, f"No setting lifts it. {_SEE_FAULTS}")

    def _nothing_scored(self) -> Verdict | None:
        if self._spent.scored or not self._spent.faults:
            return None
        return Verdict("faults", "Faults are the bottleneck: no episode was scored.", _SEE_FAULTS)

    def _learner(self) -> Verdict | None:
        spent = self._spent
        busy = min((spent.training + spent.publishing) / self._up, 1)
        is_saturated = busy >= _LEARNER_NEVER_RESTS or (
            busy >= _FULL and self._unused >= _NOTICEABLE
        )
        outweighs_phases = min(busy, self._idle) > self._costs[self._longest]
        blocks_sampling = self._contents.needs.shares_gpus and busy >= _LEARNER_TAKES_TURNS
        if not (is_saturated or blocks_sampling or (outweighs_phases and busy >= _LEARNER_MATTERS)):
            return None
        idle = f"environments stand idle for {self._idle:.0%} of theirs"
        if blocks_sampling:
            idle = "sampling waits meanwhile, since both share the GPUs"
        if spent.publishing > spent.training:
            return Verdict(
                "publishing",
                f"Loading new weights is the bottleneck: it takes {spent.publishing:.0%} of the "
                f"time, and {idle}.",
                "Raise train.groups_per_update, so that there are fewer versions to load.",
            )
        return Verdict(
            "learner",
            f"The learner is the bottleneck: it trains {min(spent.training / self._up, 1):.0%} of "
            f"the time, and {idle}.",
            "Give it more GPUs in train.gpus, or shorter prompts. dart plan compares the layouts.",
        )

    def _event_loop(self) -> Verdict | None:
        """While the loop is held, every phase looks long, and most of all the model's calls."""
        if self._spent.busy < _LOOP_BUSY:
            return None
        share = f"{self._spent.busy:.0%} of the time"
        if self._contents.needs.uses_gateway and ":" in self._setting("agent.kind"):
            return Verdict(
                "agent",
                f"The agent is the bottleneck: its function runs on dart's event loop, which is "
                f"busy or blocked for {share}.",
                'Move slow work to a thread, or use agent.kind = "command".',
            )
        return Verdict(
            "coordinator",
            f"dart's own process is the bottleneck: it is busy or blocked for {share}.",
            "More environments or model servers would not help. Give it a free CPU core, and "
            "move slow code of your own to a thread.",
        )

    def _under_way(self) -> Verdict | None:
        """An episode's phases are stored only when it ends."""
        running = self._spent.shares.get("running", 0) / self._up
        if running <= sum(self._costs.values()):
            return None
        return _cannot_tell("most of the time so far lies in episodes that have not ended")

    def _pruned(self) -> Verdict | None:
        return None if self._spent.has_phases else _cannot_tell("the episodes' steps are pruned")

    def _final_reward(self) -> Verdict | None:
        """It needs no environment, so it holds the run back only once those stand idle."""
        waiting = self._spent.rewarding / self._up
        if waiting <= self._running or self._unused < _NOTICEABLE:
            return None
        evidence = f"{waiting:.1f} played episodes wait for it on average"
        if self._setting("judge.model"):
            advice = "Raise judge.max_concurrent, or use a faster judge."
            return Verdict("judge", f"The judge is the bottleneck: {evidence}.", advice)
        sentence = f"The function reward.episode is the bottleneck: {evidence}."
        return Verdict("scoring", sentence, "Make it faster.")

    def _model_slots(self) -> Verdict | None:
        """A wait before a call is for a slot only if the slots were in use."""
        limit = self._setting("policy.max_concurrent")
        waiting = self._spent.calls_waiting / self._up
        if not limit or waiting < _NOTICEABLE * self._running:
            return None
        if self._spent.calls_generating < _FULL * limit * self._spent.playing:
            return None
        return Verdict(
            "model slots",
            f"Model slots are the bottleneck: {waiting:.1f} calls wait for one on average.",
            f"Raise policy.max_concurrent from {limit}, if the model servers have room.",
        )

    def _queue_to_boot(self) -> Verdict | None:
        spent = self._spent
        queued = spent.at_once("queued") / spent.slots / self._up
        if self._longest != "boots" or queued < _NOTICEABLE * (1 - self._idle):
            return None
        sentence = (
            f"Starting environments is the bottleneck: {self._costs['boots']:.0%} of their time "
            "goes on it"
        )
        limit = self._setting("env.max_starting") or 1
        if spent.at_once("booting") >= _FULL * limit * spent.playing:
            sentence += f", and {queued:.0%} on waiting for a turn to boot."
            return Verdict("boots", sentence, "Raise env.max_starting, if the host has room.")
        retries = spent.start.retries.get("environment", 0)
        if retries >= _NOTICEABLE * spent.scored:
            return Verdict("boots", f"{sentence}, with {retries} failures retried.", _SEE_FAULTS)
        return None

    def _quota(self) -> Verdict | None:
        wanted = self._setting("env.max_concurrent") or 0
        allowed = self._spent.allowed
        if allowed > wanted - 0.5 or self._unused > _MANY_UNUSED:
            return None
        return Verdict(
            "quota",
            f"The VM quota is the bottleneck: it allows {round(allowed, 1):g} VMs at once, and "
            f"env.max_concurrent asks for {wanted}.",
            "Raise the token's quota on the emulator server, or add a server to env.urls.",
        )

    def _longest_phase(self) -> Verdict:
        spent = self._spent
        cost = self._costs[self._longest]
        if self._idle > cost and spent.faults >= _MANY_FAULTS * (spent.scored + spent.faults):
            sentence = f"Faults are the bottleneck: {spent.faults} attempts have ended in one."
            return Verdict("faults", sentence, _SEE_FAULTS)
        if self._longest == "waiting":
            reason = f"{cost:.0%} of the environments' time passes before a model call is sent"
            return _cannot_tell(reason, "Look under Faults for retried calls and restarts.")
        if (unexplained := spent.unexplained / self._up) >= _MUCH_UNEXPLAINED:
            reason = f"no episode or update ran for {unexplained:.0%} of the time"
            return _cannot_tell(reason, self._untimed_suspects())
        if not cost or (self._idle >= _MOSTLY_IDLE and not spent.training):
            return _cannot_tell(f"environments stand idle for {self._idle:.0%} of their time")
        subject, doing = _PHRASES[self._longest]
        sentence = f"{subject} the bottleneck: {cost:.0%} of the environments' time {doing}."
        return Verdict(self._longest, sentence, self._advice())

    def _untimed_suspects(self) -> str:
        """A group passes these on its way to the learner, and nothing records for how long."""
        advice = {
            "teacher.model": "The teacher may be slow: try a higher teacher.max_concurrent.",
            "reward.group": "Your reward.group may be slow.",
            "data.filter": "Your data.filter may be slow.",
        }
        return " ".join(text for key, text in advice.items() if self._setting(key))

    def _advice(self) -> str:
        if self._longest == "faults":
            return _SEE_FAULTS
        advice = []
        if self._longest == "generation":
            advice.append("Add model servers with policy.gpus or policy.urls.")
        if self._longest == "agent" and self._setting("agent.kind") == "command":
            advice.append("A function in place of the command would start faster.")
        if self._unused < _MANY_UNUSED:
            room = "the model servers have" if self._longest == "generation" else "the host has"
            advice.append(f"Raise env.max_concurrent, if {room} room.")
        else:
            allowed = round(self._spent.allowed)
            advice.append(f"On average only {self._running:.1f} of {allowed} episodes run at once.")
            if self._spent.training:
                advice.append(
                    "A higher train.max_staleness or train.groups_per_update allows more."
                )
        return " ".join(advice)
