"""Faults that Flock has had or might have, to put back into a process. They show that the simulation can fail."""

from contextlib import nullcontext
from functools import cache
from types import SimpleNamespace

from flock.core.runs import answers, service, steering
from flock.engine.llm import model_call, tool_calls, tool_runs
from flock.engine.run import active_step, calls, doubts, effects, identity, makers, questions
from flock.journal.read import accounts, replay
from flock.search import Knowledge, ToolSearch, embedding, folder
from flock.search.words import request_in
from flock.tools import Plan, Workspace
from flock.tools.workspace import workspace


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
    bound = answers.bound_answers

    def to_whatever_is_open(what, answer, log):
        is_bare = isinstance(what, str) and answer and "approved" in answer and len(log.pending) == 1
        return {log.pending[0].id: answer} if is_bare else bound(what, answer, log)

    answers.bound_answers = to_whatever_is_open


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


def cut_off_tools_forgotten():
    """A tool that an error has cut off half-way counts as one that has failed, and so runs again."""
    doubts.ends_the_step = lambda error: False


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


def edits_are_repeated():
    """An edit that a kill cut off is made again, and nobody is asked."""
    workspace.operator = SimpleNamespace(gt=lambda now, before: False)
    at_most_once = tool_runs.at_most_once
    tool_runs.at_most_once = lambda *call, is_idempotent: at_most_once(
        *call, is_idempotent=is_idempotent or call[1].name == "edit_file"
    )


def stale_files_overwritten():
    """A write goes over a change that its model has not seen."""
    workspace.digest = lambda text: "any"


def one_workspace_for_all():
    """The first run's folder serves every later one."""
    Workspace.folder = cache(Workspace.folder)


def plan_kept_in_memory():
    """A plan does not outlast its process."""
    run, remind, known = Plan.run, Plan.remind, []

    async def remembering(self, arguments, context):
        known.append(arguments)
        return await run(self, arguments, context)

    async def if_known(self, context):
        return await remind(self, context) if known else None

    Plan.run, Plan.remind = remembering, if_known


def messages_not_replayed():
    """A resume leaves out what the run had been sent."""
    replay.Replay.find_messages = lambda self, address: []


def sender_not_told():
    """A message counts as sent once it is stored."""
    steering._is_sure_to_listen = lambda service, log: True


def edited_files_not_read():
    """A file is indexed once, whatever becomes of it."""
    folder._digest = lambda data: "any"


def no_search_without_embedder():
    embedding.Embedding.or_keywords = lambda self, context: nullcontext()


def one_index_for_all():
    """The first owner's documents serve every later one."""
    opened, first = Knowledge._open, {}
    Knowledge._open = lambda self, *where: first.setdefault(self, opened(self, *where))


def tools_chosen_anew():
    """A resume searches for its first tools again, and may find others."""

    async def prepare(self, context):
        self._offer(await self._names(request_in(context.inputs), context), context)

    ToolSearch.prepare = prepare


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
        cut_off_tools_forgotten,
        races_end_anyhow,
        caller_not_told,
        cascade_by_its_calls,
        session_writes_lost,
        tool_writes_lost,
        edits_are_repeated,
        stale_files_overwritten,
        one_workspace_for_all,
        plan_kept_in_memory,
        messages_not_replayed,
        sender_not_told,
        edited_files_not_read,
        no_search_without_embedder,
        one_index_for_all,
        tools_chosen_anew,
    )
}
