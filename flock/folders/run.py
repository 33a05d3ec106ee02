"""One run of a flow: plan, list the files, and do what is not up to date."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from flock.common.private import PRIVATE, create_private_folder
from flock.common.threads import run_blocking
from flock.common.values import batches
from flock.core import Flock
from flock.core.batch.options import Deferred
from flock.core.batch.outcomes import Outcome
from flock.core.runs.prepared import new_id
from flock.documents.reading import SAVED_MAIL
from flock.documents.sources.atomic import write_atomically
from flock.documents.text import decode
from flock.errors import FlockError, InputError
from flock.extend import AnyAgent, distrust
from flock.folders.compiler import mapping, recipe_of, reduction
from flock.folders.content import Reading
from flock.folders.ledger import Ledger, Origin, why_outdated
from flock.folders.plan import STATE, STORED_PLAN, TARGET, Plan
from flock.folders.prompt import Prompt, read_prompt
from flock.folders.result import FlowResult
from flock.folders.roles.base import Workspace
from flock.folders.roles.orchestrator import Orchestrator, choices_in, plan_of
from flock.folders.roles.planner import LABELLING, Planner, sample_of
from flock.folders.roles.reducers import failures_in
from flock.folders.sources import MAX_FILES, Sources
from flock.folders.table import write_table
from flock.folders.target import Target, output_paths
from flock.folders.tree import Tree
from flock.folders.versions import set_versions
from flock.limits import Limits
from flock.messages import ChatModel, ModelChoice
from flock.models import Sight, resolve_model
from flock.results import Result

if TYPE_CHECKING:
    from flock.temporal import Temporal


def run_flow(
    folder: str | os.PathLike[str],
    *,
    model: ModelChoice = None,
    limits: Limits | None = None,
    reads: Sight | None = None,
    encoding: str = "utf-8-sig",
    temporal: str | Temporal | None = None,
    deferred: bool | Deferred | None = False,
) -> FlowResult:
    """Do what the folder's prompt.md asks. A file that fails is in `result.failures`; anything else raises.

    `reads` says what the model takes, where LiteLLM's table lacks it. `limits` cover the work on the files.
    With `temporal` that server schedules the steps, and this process takes them, since the folder is here.
    `deferred` is as for `run_batch`, for each stage of the flow in turn.

    If a tool or an agent calls it on a folder that holds mail, all that its step then makes is untrusted.
    """
    started = time.monotonic()
    root = Path(folder).expanduser().resolve()
    result = FlowResult()
    decode(b"", "", encoding)  # So that an unknown encoding is refused before any call.
    prompt = read_prompt(root)
    chosen = resolve_model(model or os.environ.get("LLM_MODEL") or None)
    with _state_of(root) as ledger:
        workspace = Workspace(result, Target(root / TARGET, ledger, result))
        _Flow(root, chosen, limits, workspace, temporal, deferred).run(prompt, reads, encoding)
    if any(name.lower().endswith(SAVED_MAIL) for name in [*workspace.sources.digests, *result.failures]):
        distrust("run_flow", result.answer)
    result.warnings = list(dict.fromkeys(result.warnings))
    result.seconds = time.monotonic() - started
    return result


@contextmanager
def _state_of(root: Path) -> Iterator[Ledger]:
    for name in (TARGET, STATE):
        if (root / name).is_symlink():
            raise InputError(f"{root / name} is a link. A flow writes only inside its own folder.")
    try:
        create_private_folder(root / STATE)
        with (
            FileLock(root / STATE / "lock", timeout=0, mode=PRIVATE),
            closing(Ledger(root / STATE / "outputs.db")) as ledger,
        ):
            yield ledger
    except Timeout:
        raise FlockError(f"The flow in {root} is already running.") from None
    except (OSError, sqlite3.Error) as error:
        raise FlockError(f"The flow's state in {root / STATE} cannot be used: {error}") from None


async def _on_temporal(flock: Flock, temporal: str | Temporal, inputs: dict[str, Any]) -> Result:
    from flock.temporal import Temporal, Worker

    flock.temporal = replace(Temporal.of(temporal), queue=f"flow-{new_id()}")
    async with Worker(flock):
        return await flock.run_async(None, inputs)


@dataclass
class _Flow:
    root: Path
    model: ChatModel
    limits: Limits | None
    workspace: Workspace
    temporal: str | Temporal | None
    deferred: bool | Deferred | None
    needed_calls: int = 0
    """What the run would have taken with nothing to reuse."""

    def run(self, prompt: Prompt, reads: Sight | None, encoding: str) -> None:
        workspace = self.workspace
        result = workspace.result
        chosen = self._run([Orchestrator()], prompt=prompt.text, choices=choices_in(prompt))
        plan = plan_of(chosen["choice"], prompt)
        workspace.sources = Sources(self.root, plan.sources, result)
        result.files = len(workspace.sources.digests)

        def reading() -> Reading:
            return Reading.of(self.model, " ".join([plan.task, plan.question, *plan.fields]), reads, encoding)

        set_versions(workspace.sources, reading(), plan.in_parts, workspace.target.ledger)
        if plan.table:
            workspace.target.require_writable(plan.table)  # Before any money is spent on it.
        if plan.shape == "table" and result.files:
            # One table's columns depend on the sample's names alone, so that an edit costs one call.
            names = sample_of(workspace.sources.digests)
            sample = [{"name": name} if plan.table else workspace.sources.reference(name) for name in names]
            columns = self._run([Planner("planner", LABELLING + plan.task, reading())], sample=sample)["columns"]
            plan = plan.model_copy(update={"fields": tuple(columns)})
        result.plan = plan
        self._store(plan)
        if plan.per_file:
            self._map(plan, reading())
        findings = self._reduce(plan, reading()) if plan.question or not plan.per_file else None
        wants_findings = plan.question or not (plan.output or plan.table)
        result.answer = findings if findings and wants_findings else self._status(plan)
        result.reused_calls = max(0, self.needed_calls - result.usage.calls)

    def _map(self, plan: Plan, reading: Reading) -> None:
        workspace = self.workspace
        result = workspace.result
        target = workspace.target
        agents = mapping(plan, reading)
        workspace.recipe = recipe_of(agents, self.model)
        if plan.output:
            workspace.paths = output_paths(plan.output, workspace.sources.digests)
        owners = {path: name for name, path in workspace.paths.items()}
        target.remove_all_but({*owners, plan.table})
        outdated = []
        ledger = target.ledger
        for name, version in workspace.sources.versions.items():
            path = workspace.paths.get(name)
            origin = Origin(name, version, workspace.recipe)
            if path and owners[path] != name:
                result.failures[name] = f"Its output would be {TARGET}/{path}, as that of {owners[path]} is."
            elif why := (path and target.why_outdated(path, origin)) or (
                plan.table and why_outdated(ledger.rows.get(name), origin)
            ):
                result.changed[name] = why
                try:
                    if path:
                        target.require_writable(path)  # Before any money is spent on it.
                    outdated.append(workspace.sources.reference(name))
                except InputError as error:
                    result.failures[name] = str(error)
            else:
                self.needed_calls += (ledger.outputs[path] if path else ledger.rows[name]).calls
        # A deferred file is a row of its own, so that its run is found again when others are no longer outdated.
        groups = batches(outdated, 1 if self.deferred else MAX_FILES)
        for done in self._run_each(agents, self.limits, [{"documents": group} for group in groups]):
            result.failures |= failures_in(done["errors"])
            self.needed_calls += sum(written["stands_for"] for written in done["results"])
        if plan.table:
            write_table(plan, workspace.sources.digests, target)

    def _reduce(self, plan: Plan, reading: Reading) -> str | None:
        workspace = self.workspace
        result = workspace.result
        target = workspace.target
        agents = reduction(plan, reading)
        file = "" if plan.per_file else plan.output
        workspace.tree = Tree(workspace.sources.versions, recipe_of(agents, self.model))
        origin = Origin("", workspace.tree.root, "complete")
        if outdated := file and target.why_outdated(file, origin):
            target.require_writable(file)
        earlier = len(result.turns)
        gathered = self._run(agents, self.limits, node=workspace.tree.root)
        for turn in result.turns[earlier:]:
            if not turn.reused and turn.subject in workspace.sources.digests:
                result.changed.setdefault(turn.subject, turn.why)
        result.failures |= gathered["failures"]
        if not plan.per_file:
            target.remove_all_but([file] if gathered["notes"] or result.failures else [])
        if not gathered["notes"]:
            return None
        concluded = self._run([agent for agent in agents if agent.name == "conclude"], notes=gathered["notes"])
        if outdated:
            made_from = origin._replace(recipe="partial") if gathered["failures"] else origin
            target.write(file, concluded["text"], made_from, 0)
        return str(concluded["answer"])

    def _run(self, agents: list[AnyAgent], limits: Limits | None = None, **inputs: Any) -> Result:
        (done,) = self._run_each(agents, limits, [inputs])
        return done

    def _run_each(self, agents: list[AnyAgent], limits: Limits | None, rows: list[dict[str, Any]]) -> Iterator[Result]:
        journal = self.root / STATE / "journal.db"
        flock = Flock(
            "flow", model=self.model, agents=agents, limits=limits, deps=self.workspace, journal=journal, cache=True
        )
        results: Iterator[Result]
        if self.deferred:
            flock.temporal = self.temporal  # So that it is refused.
            results = map(Outcome.require_result, flock.run_batch(None, rows, limits=limits, deferred=self.deferred))
        elif self.temporal:
            results = (run_blocking(_on_temporal(flock, self.temporal, inputs)) for inputs in rows)
        else:
            results = (flock.run(None, inputs) for inputs in rows)
        for done in results:
            self.workspace.result.usage += done.run.usage
            self.needed_calls += done.get("calls", 0)
            yield done

    def _store(self, plan: Plan) -> None:
        path = self.root / STATE / STORED_PLAN
        data = f"{plan.model_dump_json(indent=2)}\n".encode()
        if not path.is_file() or path.read_bytes() != data:
            write_atomically(path, data, PRIVATE)

    def _status(self, plan: Plan) -> str:
        result = self.workspace.result
        done = sum(name not in result.failures for name in self.workspace.sources.digests)
        if not done:
            return "No file gave a result." if result.failures else "There are no files to read."
        if plan.per_file and not plan.table:
            status = f"{done:,} file(s) in {TARGET}/ are"
        else:
            status = f"{TARGET}/{plan.table or plan.output}, from {done:,} file(s), is"
        failed = f" {len(result.failures):,} failed." if result.failures else ""
        columns = f" Columns: {', '.join(plan.fields)}." if plan.shape == "table" else ""
        return f"{status} up to date.{failed}{columns}"
