"""Faults that Flock has had, to put back into a process. They show that the simulation can fail."""

from flock.core.runs import service
from flock.engine.llm import model_call, tool_calls, tool_runs
from flock.engine.run import active_step, calls, effects, identity, makers, questions
from flock.journal.read import accounts, replay


def by_position():
    """A called agent is known by where it stands, so a new branch takes another's record."""
    calls._identity = lambda *anything: identity.Call("agent", "", "any")


def question_by_position():
    """A yes to one price pays another."""
    questions.key_of = lambda *parts: "any"


def plain_def_not_replayed():
    """What a plain `def` calls is never found again."""
    claim = replay.Replay.claim

    def unless_in_a_thread(self, maker, call, address, **options):
        is_plain = type(maker.active.agent).__name__ == "Plain" and call.kind == "agent"
        return None if is_plain else claim(self, maker, call, address, **options)

    replay.Replay.claim = unless_in_a_thread


def nothing_is_owed():
    """Something new acts although a recorded act has not been met again."""
    accounts.Accounts._owed = lambda self, maker: iter(())
    accounts.Accounts.require_used = lambda self, address, maker=None: None


def answer_to_the_open_question():
    """A double click approves the next refund."""
    bound = service.bound_answers

    def to_whatever_is_open(what, answer, log):
        is_bare = isinstance(what, str) and answer and "approved" in answer and len(log.pending) == 1
        return {log.pending[0].id: answer} if is_bare else bound(what, answer, log)

    service.bound_answers = to_whatever_is_open


def unknown_keys_ignored():
    """A yes to 7 euros pays what was asked for."""
    validated = questions._validated

    def without_them(given, answer, check):
        return validated({name: given[name] for name in given.keys() & answer.fields.keys()}, answer, check)

    questions._validated = without_them


def other_deps():
    """A run that had deps of its own goes on with the flock's."""
    service.RunService._require_deps = lambda self, given, row: None


def tools_side_by_side():
    """A turn's calls act in any order."""
    tool_calls._ToolUse.only_reads = property(lambda self: True, lambda self, value: None)


def retry_acts_again():
    effects.carried = lambda active, call, wanted: None


def races_end_anyhow():
    """On a resume, another of two calls ends first."""
    makers.Maker.in_turn = lambda self, address, work, *arguments: work(*arguments)


def caller_not_told():
    """A failed agent's caller does not hear what it had done."""
    tool_calls.account_of = lambda branch: ""


def cascade_by_its_calls():
    """A composite model's reply has no record of its own, so a change to it buys the reply again."""
    model_call.ModelCall._ask_composite = model_call.ModelCall._respond


def session_writes_lost():
    """A tool's session value does not outlast a pause."""
    tool_runs.record_writes = lambda branch: None


def tool_writes_lost():
    """A tool's write goes with its step's failure."""
    active_step.ActiveStep.keep_tool_writes = lambda self, delta: self.variables.write(*delta)


FAULTS = {
    fault.__name__: fault
    for fault in (
        by_position,
        question_by_position,
        plain_def_not_replayed,
        nothing_is_owed,
        answer_to_the_open_question,
        unknown_keys_ignored,
        other_deps,
        tools_side_by_side,
        retry_acts_again,
        races_end_anyhow,
        caller_not_told,
        cascade_by_its_calls,
        session_writes_lost,
        tool_writes_lost,
    )
}
