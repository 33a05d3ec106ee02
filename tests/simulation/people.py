"""Those who start runs, answer questions, deploy and mend. They know only what Flock shows them, and the world."""

from itertools import takewhile

from support.stores import holds

from simulation import edits
from simulation.building import FORBIDDEN
from simulation.chance import Chance
from simulation.program import AMENDED, ITEMS
from simulation.world import KEY, RECEIPT, SECRET

STORMY_ROUNDS, MOST_ROUNDS = 14, 400
TROUBLES = ["kill"] * 6 + ["tool", "tool", "model", "model", "store", "store", "interrupt", "interrupt", "cancel"]
REFUSALS = ("ResumeError", "OutputError")
"""After a risky deploy. The latter is for a finished call that lacks an output which is now required."""
ENDINGS = ("finished", "exhausted", "unsure", "GuardError", "RunCancelledError")


class Case:
    """What is known of one job."""

    def __init__(self, job):
        self.job, self.status, self.run = job, "new", None
        self.clicks = []
        self.is_lifted = self.was_rolled_back = False
        self.first_program = None

    @property
    def is_open(self):
        return self.status not in (*ENDINGS, "given up")


class People:
    def __init__(self, scenario, server):
        self.scenario, self.server, self.ledger = scenario, server, server.ledger
        self.random, self.program = Chance(scenario.seed), scenario.program
        self._rare = Chance(f"rare {scenario.seed}")
        self.cases = [Case(job) for job in scenario.jobs]
        self.clock = self.deploys = 0
        self.is_stormy = True

    def work(self):
        for round in range(MOST_ROUNDS):
            self.is_stormy = round < STORMY_ROUNDS
            if not (ready := [case for case in self.cases if case.is_open and self._may_go_on(case)]):
                break
            case = self.random.choice(ready)
            if case.status != "new":
                self._let_time_pass(case)
            self._advance(case)
            if self.ledger.of(None, "surprise"):
                return
        for case in (stuck := [case for case in self.cases if case.is_open]):
            self.ledger.add("surprise", case.job, text=f"It never ends, and stands at {case.status}.")
        if not stuck:
            self._look_back()

    def sometimes(self, share):
        return self.is_stormy and self.random.random() < share

    def _earlier_turns(self, case):
        before = self.cases[: self.cases.index(case)]
        return [other for other in before if other.job.session and other.job.owner == case.job.owner and other.is_open]

    def _may_go_on(self, case):
        """A session's turns go in order. Now and then a user writes again instead of answering."""
        earlier = self._earlier_turns(case)
        return not earlier or (len(earlier) == 1 and earlier[0].status == "paused" and self.sometimes(0.05))

    def _let_time_pass(self, case):
        if self.sometimes(0.1):
            self.clock += self.random.choice([-3600, 86400])
        if self.sometimes(0.1):
            self.server.stop()
        if self.scenario.deploys != "none" and self.sometimes(0.6):
            is_risky = self.scenario.deploys == "any" and self.sometimes(0.6)
            self.deploys += 1
            kinds = edits.RISKY if is_risky else edits.SAFE
            self._deploy(*edits.edited(self.program, kinds, self.random, self.deploys), is_risky)

    def _deploy(self, program, edit, is_risky):
        if program != self.program:
            self.program = program
            for case in self.cases:
                if case.is_open and case.status != "new":
                    self.ledger.add("deploy", case.job, edit=edit, is_risky=is_risky)

    def _ask(self, case, command, trouble=None, **arguments):
        seed = self.random.getrandbits(32)
        if case.is_open:
            self.ledger.add("program", case.job, program=self.program)
        return self.server.ask(command, case.job, self.program, self.clock, trouble, seed, **arguments)

    def _call(self, case, method, *arguments, **options):
        return self._ask(case, "call", method=method, arguments=arguments, **options)[0]

    def _advance(self, case):
        if case.status == "new":
            self._start(case)
        elif case.status in REFUSALS:
            self._mend(case)
        elif self.sometimes(0.02):
            self._cancel(case)
        elif case.job.owner and self.sometimes(0.05):
            self._intrude(case)
        elif case.clicks and self.sometimes(0.2):
            self._answer(case, [self.random.choice(case.clicks[-2:])])
        elif self.sometimes(0.03) and not self._has_risky_deploy(case):
            self._restart(case)
        elif case.status == "paused" and self.sometimes(0.1):
            self._write_to(case)
        elif case.status == "paused" and any(not asked.is_for_people for asked in case.run.pending):
            self._end_a_wait(case)
        elif case.status == "paused":
            self._look_at_questions(case)
        else:
            case.is_lifted |= case.status == "LimitError" and not self.sometimes(0.3)
            self._resume(case, [(case.job.id, None)])

    def _has_risky_deploy(self, case):
        return any(deploy.is_risky for deploy in self.ledger.of(case.job, "deploy"))

    def _trouble(self):
        kind = self.random.favoured(TROUBLES)
        after = self.random.randrange(3 if kind in ("tool", "model") else self.random.choice([6, 25]))
        return (kind, after) if self.sometimes(0.6) else None

    def _deps(self, case):
        return f"account of {case.job.owner}" if self.program.deps == "run" else None

    def _start(self, case):
        job, passed_over = case.job, self._earlier_turns(case)
        case.first_program = self.program
        for other in passed_over:
            self._cancelled(other)
        input = {"job": FORBIDDEN if job.is_forbidden else "the job", "item": "", "items": ITEMS, "message": "Talk."}
        options = {"run_id": job.id, "owner": job.owner, "session": job.session, "withdraw": bool(job.session)}
        trouble = None if passed_over else self._trouble()
        self._go(case, "run", trouble, input=input, max_calls=job.max_calls, deps=self._deps(case), **options)

    def _resume(self, case, attempts, **options):
        if case.is_lifted:
            self.ledger.add("lifted", case.job)
        deps = None if self.sometimes(0.1) else self._deps(case)
        options |= {"attempts": attempts, "deps": deps, "lifts": case.is_lifted, "owner": case.job.owner, "by": "kim"}
        is_forgotten = case.job.owner and case.status == "paused" and self._rare.random() < 0.03
        return self._go(
            case, "resume", ("forget", self._rare.randrange(8)) if is_forgotten else self._trouble(), **options
        )

    def _go(self, case, command, trouble, **arguments):
        began = self.ledger.add(command, case.job, attempts=[answer for _, answer in arguments.get("attempts", ())])
        outcomes = self._ask(case, command, trouble, streams=self.random.random() < 0.25, **arguments)
        is_troubled = any(entry.at > began.at for entry in self.ledger.of(case.job, "trouble"))
        if is_troubled and trouble[0] == "store" and self.scenario.deploys != "none":
            self.server.stop()  # Or else the run stays with the old flock for a moment.
        lacks_deps = arguments["deps"] != self._deps(case)
        for outcome in sorted(outcomes, key=lambda outcome: outcome.status in ENDINGS):
            facts = {"text": outcome.text, "state": outcome.value, "calls": outcome.run and outcome.run.usage.calls}
            self.ledger.add("outcome", case.job, status=outcome.status, **facts)
            self._take_in(case, outcome, is_troubled, lacks_deps, has_answer=any(began.attempts))
        if self.ledger.of(case.job, "cancelled"):
            case.status = "RunCancelledError"
        if self.ledger.of(case.job, "erased"):
            self._after_erasure(case)
        return [outcome.status for outcome in outcomes], is_troubled

    def _after_erasure(self, case):
        self.ledger.add("forgotten", case.job, is_held=holds(self.server.journal, SECRET + case.job.owner))
        for other in self.cases:
            if other.job.owner == case.job.owner:
                other.status = "given up"

    def _take_in(self, case, outcome, is_troubled, lacks_deps, has_answer):
        status = outcome.status
        is_turned_away = (has_answer and status in ("InputError", "ConflictError")) or (
            lacks_deps and status == "ResumeError"
        )
        if status == "UnknownRunError" and case.status in ("killed", "StorageError", "interrupted"):
            case.status = "new"
        elif is_turned_away and not is_troubled:
            if "no open question" in outcome.text or "answered already" in outcome.text:
                case.status = case.status if case.status in ENDINGS else "unknown"
        elif (status == "ResumeError" and is_troubled) or (status == "not due" and self._is_unsure(case)):
            case.status = "unknown"
        elif (
            status == "RoutingError"
            and case.job.max_calls
            and "near the end of its turns or its budget" in outcome.text
        ):
            case.status = "given up"  # A called agent has wrapped up, and its caller takes no answer that is not whole.
        elif self._is_expected(case, status, is_troubled):
            case.status, case.run = status, outcome.run
        else:
            self.ledger.add("surprise", case.job, text=f"{status}: {outcome.text}")

    def _is_unsure(self, case, back=2):
        """Whether the run may have gone on since its questions were last seen, as when two people answered at once."""
        return len([*self.ledger.of(case.job, "run", "resume", "wake")][-back].attempts) > 1

    def _has_moved_on(self, case):
        """Whether it has gone past its question since it last paused, as after a deploy, and may wait for a signal."""
        since = takewhile(lambda outcome: outcome.status != "paused", reversed(self.ledger.of(case.job, "outcome")))
        return any("did not come up" in outcome.text for outcome in since)

    def _is_expected(self, case, status, is_troubled):
        match status:
            case "ResumeError" | "OutputError":
                return self._has_risky_deploy(case)
            case "LimitError":
                return case.job.max_calls is not None
            case "GuardError":
                return case.job.is_forbidden
            case "crashed" | "hung":
                return False
        return is_troubled or status in ("paused", "finished", "exhausted")

    def _write_to(self, case):
        """A signal that may come early, or a message for the model."""
        if self.random.random() < 0.5:
            return self._signal(case)
        text = f"Note {len(self.ledger.entries)}."
        if self._call(case, "send", case.job.id, text).status == "done":
            self.ledger.add("sent", case.job, text=text)
        return None

    def _signal(self, case):
        number = len(self.ledger.entries)
        for _ in range(self.random.choice([1, 2])):
            self._call(case, "signal", case.job.id, "news", number, key=str(number))
        self.ledger.add("signal", case.job, number=number)

    def _end_a_wait(self, case):
        if any(asked.signal for asked in case.run.pending):
            self._signal(case)
        else:
            self.clock += 2 * 86400
        self._go(case, "wake", self._trouble(), deps=self._deps(case))

    def _look_at_questions(self, case):
        inbox = self._call(case, "questions", owner=case.job.owner).value
        questions = [question for question in inbox if question.run_id == case.job.id]
        self.ledger.add("inbox", case.job, runs=[question.run_id for question in inbox])
        if not questions and (self._has_moved_on(case) or self._is_unsure(case, back=1)):
            return self._resume(case, [(case.job.id, None)])
        if not questions:
            return self.ledger.add("surprise", case.job, text="It is paused, and the inbox has no question of it.")
        for question in questions:
            self.ledger.add("shown", case.job, id=question.id, text=question.question)
        if questions[0].kind == "approval" and self.sometimes(0.03):
            return self._say_what_is_forbidden(case, questions[0])
        if len(questions) > 1 and not self.sometimes(0.8):
            return self._answer_all(case, questions)
        question = self.random.choice(questions)
        ways = [(question, None), (case.job.id, question.id)]
        if self.is_stormy and len(questions) == 1:
            ways += [(case.job.id, None)] * 2 + [(case.run, None)] * (list(case.run.pending) == questions)
        clicks = [(question, *self.random.choice(ways), self._decide(case, question))]
        if question.kind != "in_doubt" and self.sometimes(0.15):
            other = self.random.choice(questions)
            clicks += [(other, other, None, self._decide(case, other))] * (other.kind != "in_doubt")
        case.clicks += [click for click in clicks if click[0].kind != "in_doubt"]
        return self._answer(case, clicks)

    def _decide(self, case, question, is_careful=False):
        if question.kind == "in_doubt":
            return self._look_at_the_world(case, question.inputs["item"], question.inputs["site"])
        answers = [{"approved": True}] * 5 + [{"approved": False}]
        if question.kind == "approval" and self.is_stormy and not is_careful:
            answers += [{"approved": True, "arguments": {"euros": AMENDED}}, {"approved": True, "euros": AMENDED}]
        return self.random.choice(answers)

    def _look_at_the_world(self, case, item, site):
        """The call has done its work if there is a receipt for it that nobody has been given."""
        given = {receipt for told in self.ledger.of(case.job, "told") for *_, receipt in RECEIPT.findall(told.text)}
        for act in self.ledger.of(case.job, "act"):
            if (act.item, act.site) == (item, site) and act.receipt not in given:
                self.ledger.add("doubted", case.job, receipt=act.receipt)
                return {"run_again": False, "result": f"receipt[{item} {site} {act.receipt}]"}
        return {"run_again": True}

    def _answer(self, case, clicks):
        """Each click has the question that the person saw, what they pass for it, any id to name, and their answer."""
        said = [self._say(case, asked, answer) for asked, _, _, answer in clicks]
        attempts = [(what, {id: answer} if id else answer) for _, what, id, answer in clicks]
        statuses, is_troubled = self._resume(case, attempts)
        for entry, status in zip(said, statuses, strict=False):  # A kill is one outcome for all.
            entry.was_refused = status in ("InputError", "ConflictError") and not is_troubled
            entry.was_taken = status in ("paused", "finished") and not is_troubled

    def _say_what_is_forbidden(self, case, question):
        """As the customer, who gives no name."""
        answer = {"approved": False, "reason": FORBIDDEN}
        if self._call(case, "resume", question, answer, deps=self._deps(case)).status != "GuardError":
            case.status = "unknown"

    def _answer_all(self, case, questions):
        answers = {question.id: self._decide(case, question, is_careful=True) for question in questions}
        for question in questions:
            self._say(case, question, answers[question.id])
        self._resume(case, [(case.job.id, answers)])

    def _say(self, case, question, answer):
        return self.ledger.add("said", case.job, question=question, answer=answer, was_refused=False, was_taken=False)

    def _restart(self, case):
        self.ledger.add("restart", case.job)
        self._resume(case, [(case.job.id, None)], restart_at=self.program.steps[0].name)

    def _mend(self, case):
        """After a refusal the code is restored. If that is refused too, the run is given up."""
        if case.was_rolled_back:
            case.status = "paused"
            self._cancel(case)
            case.status = "given up"
        else:
            case.was_rolled_back, case.status = True, "unknown"
            self._deploy(case.first_program, "roll back", is_risky=True)

    def _cancel(self, case):
        if self._call(case, "cancel", case.job.id).status == "done":
            self._cancelled(case)

    def _cancelled(self, case):
        self.ledger.add("cancelled", case.job)
        case.status = "RunCancelledError"

    def _intrude(self, case):
        outcome = self._call(case, "resume", case.job.id, {"approved": True}, owner="eve")
        self.ledger.add("intrusion", case.job, status=outcome.status, expected="UnknownRunError")
        if case.job.session and case.status == "paused":
            (outcome,) = self.server.ask("pry", case.job, self.program, self.clock, None, 0)
            self.ledger.add("intrusion", case.job, status=outcome.status, expected="ConflictError")

    def _look_back(self):
        """At the end: what cancelled runs do when resumed, what the sessions hold, and what forgetting leaves."""
        self.is_stormy = False
        for case in self.cases:
            if self.ledger.of(case.job, "cancelled"):
                self._call(case, "resume", case.job.id, deps=self._deps(case))
        for case in {case.job.owner: case for case in self.cases if case.job.session}.values():
            job = case.job
            options = {"session": job.session, "owner": job.owner, "max_calls": None, "streams": False}
            messages = self._call(case, "messages", job.session, owner=job.owner).value
            (outcome,) = self._ask(case, "run", start_agent="recall", input={"job": "recall"}, **options)
            if outcome.status == "finished":
                self.ledger.add("session", job, kept=outcome.value["kept"], text=str(messages))
            else:
                self.ledger.add("surprise", job, text=f"The session's next turn gave {outcome}.")
        for entry in [entry for entry in self.ledger.of(None, "trouble") if entry.trouble == "tool"][:1]:
            self.ledger.add("stored", entry.job, has_key=holds(self.server.journal, KEY))
        if owner := self.cases[0].job.owner:
            self._call(self.cases[0], "forget_owner", owner)
            self.ledger.add("forgotten", self.cases[0].job, is_held=holds(self.server.journal, SECRET + owner))
