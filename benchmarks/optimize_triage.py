"""What BootstrapFewShot does to an LLM router's choice among the triage example's teams, on held-out messages.

python benchmarks/optimize_triage.py ../shared/data/banking77 OUT_FOLDER

It learns from train.csv and is measured on sample.csv. Run it again, and it goes on from the journal in OUT_FOLDER.
"""

import csv
import random
import sys
from pathlib import Path

from banking_teams import TEAM_OF

from flock import Flock, FlockAgent
from flock.evaluation import evaluate, optimize
from flock.routers import LLMRouter

data, out = map(Path, sys.argv[1:])
out.mkdir(exist_ok=True)


def read(name):
    with (data / name).open(encoding="utf-8", newline="") as file:
        return [{"text": row["text"], "route": TEAM_OF[row["category"]]} for row in csv.DictReader(file)]


TOPICS = {
    "cards": "Getting, activating or replacing a card, its PIN, or a card that is lost or not working.",
    "payments": "Purchases, charges, fees, refunds and cash withdrawals at an ATM.",
    "transfers": "Transfers, top-ups and deposits: sending money or adding it.",
    "currency": "Exchange rates and foreign currencies.",
    "account": "Opening or closing an account, identity checks, passcodes and personal details.",
}
TASK = "Name the customer's issue, and give the bank's answer to that issue."

# It always routes, and the teams do not answer.
router = LLMRouter(candidates=list(TOPICS), allow_finish=False, confidence_threshold=0)
teams = [FlockAgent(name, description=f"{topic}\n\n{TASK}") for name, topic in TOPICS.items()]
desk = FlockAgent("desk", input="text: str", router=router)
flock = Flock(
    "triage", model="local/HuggingFaceTB/SmolLM2-1.7B-Instruct", agents=[desk, *teams], journal=out / "triage.db"
)

before = evaluate(flock, read("sample.csv"))
print(before, flush=True)
training = random.Random(0).sample(read("train.csv"), 60)
found = optimize(flock, training, max_calls=20, validation=0, max_bootstrapped_demos=4, max_labeled_demos=12)
found.prompts.save(out / "prompts.json")
print(f"Optimised in {found.usage.calls} calls.", flush=True)
after = evaluate(found.prompts.apply(flock), read("sample.csv"))
after.against(before).save(out / "comparison.html")
print(after, after.against(before), sep="\n\n")
